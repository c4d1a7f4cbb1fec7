// A libibverbs that does nothing, so that the shim's own cost is not lost in the kernel's.
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#undef ibv_reg_mr

// Set while the memory offered is a GPU's.
int null_refuses_plain;

static struct ibv_mr host_region;

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attributes)
{
	return NULL;
}

static struct ibv_device device = { .name = "null0" };
static struct verbs_context context = {
	.create_cq_ex = create_cq_ex,
	.context = { .device = &device, .abi_compat = __VERBS_ABI_IS_EXTENDED },
};
struct ibv_pd null_pd = { .context = &context.context };

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access)
{
	if (!null_refuses_plain)
		return &host_region;
	errno = EFAULT;
	return NULL;
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access)
{
	static uint32_t handles;
	struct ibv_mr *region = malloc(sizeof *region);

	*region = (struct ibv_mr){ .context = pd->context, .handle = handles++ };
	return region;
}

int ibv_dereg_mr(struct ibv_mr *region)
{
	free(region);
	return 0;
}
