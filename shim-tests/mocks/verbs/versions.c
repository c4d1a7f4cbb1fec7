// The entry points that Rust cannot write: two versions of one name, and calls through the PLT.
#include <errno.h>
#include <stddef.h>
#include <stdint.h>

void *ibv_reg_mr_iova2(void *pd, void *address, size_t length, uint64_t iova, unsigned access);

__asm__(".symver current_reg_mr, ibv_reg_mr@@IBVERBS_1.1");
void *current_reg_mr(void *pd, void *address, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

// The structs of this version differ, so a call with today's is an error.
__asm__(".symver reg_mr_of_2006, ibv_reg_mr@IBVERBS_1.0");
void *reg_mr_of_2006(void)
{
	errno = ENOSYS;
	return NULL;
}

void *ibv_reg_mr_iova(void *pd, void *address, size_t length, uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, address, length, iova, access);
}

// Providers call this one, and the mock has none.
int ibv_cmd_reg_mr(void)
{
	return ENOSYS;
}
