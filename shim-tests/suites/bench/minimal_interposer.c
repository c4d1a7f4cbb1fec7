// The least that a preload can do to serve CUDA memory: the baseline for a client's batch.
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <unistd.h>
#undef ibv_reg_mr

enum { PAGE = 4096, CONTEXT = 1, DMA_BUF_FD = 1 };

int cuPointerGetAttribute(void *answer, int attribute, void *address);
int cuCtxPushCurrent_v2(void *context), cuCtxPopCurrent_v2(void **context);
int cuMemGetHandleForAddressRange(int *fd, char *address, size_t length, int kind, long flags);

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access)
{
	size_t offset = (size_t)address % PAGE, span = (offset + length + PAGE - 1) / PAGE * PAGE;
	void *context;
	int fd;

	if (cuPointerGetAttribute(&context, CONTEXT, address))
		return ((typeof(&ibv_reg_mr_iova2))dlsym(RTLD_NEXT, __func__))(pd, address, length, iova, access);
	cuCtxPushCurrent_v2(context);
	int failed = cuMemGetHandleForAddressRange(&fd, (char *)address - offset, span, DMA_BUF_FD, 0);
	cuCtxPopCurrent_v2(&context);
	if (failed)
		return NULL;
	struct ibv_mr *region = ibv_reg_dmabuf_mr(pd, offset, length, iova, fd, access);
	close(fd);
	if (region)
		region->addr = address;
	return region;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}
