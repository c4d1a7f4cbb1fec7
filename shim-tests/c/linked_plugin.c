// A plugin that links libibverbs, as a Python extension does.
#include "common.h"

reg_mr ibv_reg_mr;

struct region *register_in_plugin(void *pd, void *address, size_t length, int access)
{
	return ibv_reg_mr(pd, address, length, access);
}
