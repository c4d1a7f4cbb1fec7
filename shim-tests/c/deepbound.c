// A plugin that, when loaded with RTLD_DEEPBIND, binds to libibverbs ahead of any preload.
#include <infiniband/verbs.h>

struct ibv_mr *register_memory(struct ibv_pd *pd, void *address, size_t length)
{
	return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, 0xf);
}
