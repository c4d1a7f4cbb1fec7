// Another preload that wraps a verb.
#include "common.h"

struct region *ibv_reg_mr(void *pd, void *address, size_t length, int access)
{
	puts("wrapped");
	return ((reg_mr *)symbol(RTLD_NEXT, "ibv_reg_mr"))(pd, address, length, access);
}
