// Another preload that wraps a verb.
#include "common.h"

struct region *ibv_reg_mr(void *pd, void *address, size_t length, int access)
{
	reg_mr *next = symbol(RTLD_NEXT, "ibv_reg_mr");

	// An older glibc answers RTLD_NEXT with a symbol's first version, not its default one.
	if (next == dlvsym(RTLD_NEXT, "ibv_reg_mr", "IBVERBS_1.0"))
		next = dlvsym(RTLD_NEXT, "ibv_reg_mr", "IBVERBS_1.1") ?: next;
	puts("wrapped");
	return next(pd, address, length, access);
}
