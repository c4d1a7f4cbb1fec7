// The driver's entry points: one ioctl, which names an object and a method.
#include "uverbs.h"
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#define METHOD(object, method) ((uint32_t)(object) << 16 | (method))
#define CORE(object, method) METHOD(UVERBS_OBJECT_##object, UVERBS_METHOD_##method)
#define MLX5(object, method) METHOD(MLX5_IB_OBJECT_##object, MLX5_IB_METHOD_##method)

// The commands that used to be sent with write() come wrapped in a method.
static int invoke_write(struct call call)
{
	ANSWER(call, UVERBS_ATTR_UHW_OUT, char, 0);
	switch (number_in(call, UVERBS_ATTR_WRITE_CMD) & IB_USER_VERBS_CMD_COMMAND_MASK) {
	case IB_USER_VERBS_CMD_QUERY_DEVICE: return query_device(call);
	case IB_USER_VERBS_CMD_REG_MR: return register_by_write(call);
	case IB_USER_VERBS_CMD_ALLOC_PD:
		ANSWER(call, UVERBS_ATTR_CORE_OUT, struct ib_uverbs_alloc_pd_resp, .pd_handle = new_number());
		return 0;
	}
	return EOPNOTSUPP;
}

static int call_core(struct call call, uint32_t method)
{
	switch (method) {
	case CORE(DEVICE, GET_CONTEXT): return get_context(call);
	case CORE(DEVICE, INVOKE_WRITE): return invoke_write(call);
	case CORE(DEVICE, QUERY_PORT): return query_port(call);
	case CORE(MR, REG_DMABUF_MR): return register_dmabuf(call);
	case CORE(MR, REG_MR): return register_by_method(call);
	case CORE(MR, MR_DESTROY): return remove_region(number_in(call, UVERBS_ATTR_DESTROY_MR_HANDLE));
	case CORE(PD, PD_DESTROY): return 0;
	case CORE(ASYNC_EVENT, ASYNC_EVENT_ALLOC):
		give_handle(call, UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE, eventfd(0, EFD_CLOEXEC));
		return 0;
	}
	return EPROTONOSUPPORT;
}

// Every firmware command succeeds, and its answer is all zeros but for the number of a new object.
static int call_mlx5(struct call call, uint32_t method)
{
	switch (method) {
	case MLX5(DEVX_UMEM, DEVX_UMEM_REG): return register_umem(call);
	case MLX5(DEVX_UMEM, DEVX_UMEM_DEREG): return remove_region(number_in(call, MLX5_IB_ATTR_DEVX_UMEM_DEREG_HANDLE));
	case MLX5(DEVX_OBJ, DEVX_OBJ_CREATE): {
		uint32_t object = give_handle(call, MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE, new_number());

		ANSWER(call, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT, uint32_t[3], [2] = htobe32(object));
		return 0;
	}
	case MLX5(DEVX, DEVX_OTHER):
		ANSWER(call, MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT, char, 0);
		return 0;
	case MLX5(DEVX, DEVX_QUERY_EQN):
		ANSWER(call, MLX5_IB_ATTR_DEVX_QUERY_EQN_DEV_EQN, uint32_t, 1);
		return 0;
	case MLX5(UAR, UAR_OBJ_ALLOC):
		ANSWER(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, uint32_t, give_handle(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE, new_number()));
		ANSWER(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, uint64_t, 0);
		ANSWER(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, uint32_t, PAGE);
		return 0;
	case MLX5(UAR, UAR_OBJ_DESTROY):
	case MLX5(DEVX_OBJ, DEVX_OBJ_DESTROY): return 0;
	}
	return EPROTONOSUPPORT;
}

static int serve_ioctl(dev_t device, unsigned long request, void *argument)
{
	struct ib_uverbs_ioctl_hdr *header = argument;
	struct call call = { &nics[minor(device) - FIRST_MINOR], header };

	if (request != RDMA_VERBS_IOCTL)
		return ENOTTY;
	if (header->length != sizeof *header + header->num_attrs * sizeof *header->attrs || header->driver_id != call.nic->driver)
		return EINVAL;
	uint32_t method = METHOD(header->object_id, header->method_id);
	if (header->object_id >> UVERBS_ID_NS_SHIFT == 0)
		return call_core(call, method);
	return call.nic->driver == RDMA_DRIVER_MLX5 ? call_mlx5(call, method) : EPROTONOSUPPORT;
}

// These are doorbells and clocks, which nothing here reads.
static void *serve_mmap(dev_t device, void *address, size_t length, int protection, int flags, off_t offset)
{
	return mmap(address, length, protection, flags | MAP_ANONYMOUS, -1, 0);
}

static bool owns(dev_t device)
{
	return major(device) == UVERBS_MAJOR;
}

const struct driver driver = {
	.name = "uverbs",
	.root_variable = "EMULATED_UVERBS",
	.paths = (const char *[]){ "/dev/infiniband", "/sys/class/infiniband", "/sys/dev/char/231:", NULL },
	.owns = owns,
	.ioctl = serve_ioctl,
	.mmap = serve_mmap,
};
