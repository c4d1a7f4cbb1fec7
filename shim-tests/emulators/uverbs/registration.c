// The four ways to register memory, each with the checks that the RDMA core or mlx5 makes first.
#include "uverbs.h"

#define DMABUF(name) UVERBS_ATTR_REG_DMABUF_MR_##name
#define UMEM(name) MLX5_IB_ATTR_DEVX_UMEM_REG_##name
#define ACCESS(name) IB_UVERBS_ACCESS_##name

// The attributes of UVERBS_METHOD_REG_MR.
enum { HANDLE, PD_HANDLE, DMA_HANDLE, IOVA, ADDRESS, LENGTH, ACCESS_FLAGS, FD, FD_OFFSET, LKEY, RKEY };

enum {
	NO_DMABUF = -1,
	UMEM_FLAGS = ACCESS(LOCAL_WRITE) | ACCESS(REMOTE_WRITE) | ACCESS(REMOTE_READ) | ACCESS(RELAXED_ORDERING),
	DMABUF_FLAGS = UMEM_FLAGS | ACCESS(REMOTE_ATOMIC),
};

static int add_memory_region(struct call call, struct region_facts facts, int dmabuf, uint32_t *key)
{
	// A kernel before 5.12 gives EPROTONOSUPPORT, and a driver without the verb EOPNOTSUPP.
	if (facts.is_dmabuf && quirk(call.nic, "dmabuf_errno"))
		return quirk(call.nic, "dmabuf_errno");
	if (facts.start % PAGE != facts.iova % PAGE || (facts.is_dmabuf && facts.access & ~DMABUF_FLAGS))
		return EINVAL;
	if (facts.access & ACCESS(REMOTE_ATOMIC) && atomics_errno(call.nic))
		return atomics_errno(call.nic);
	return add_region(call.nic, facts, dmabuf, key);
}

static void give_region(struct call call, uint32_t key, uint16_t handle, uint16_t lkey, uint16_t rkey)
{
	give_handle(call, handle, key);
	ANSWER(call, lkey, uint32_t, key);
	ANSWER(call, rkey, uint32_t, key);
}

int register_by_write(struct call call)
{
	const struct ib_uverbs_reg_mr *request = struct_in(call, UVERBS_ATTR_CORE_IN);
	struct region_facts facts = { request->hca_va, request->length, request->access_flags, false, request->start };
	uint32_t key;
	int error = add_memory_region(call, facts, NO_DMABUF, &key);

	if (!error)
		ANSWER(call, UVERBS_ATTR_CORE_OUT, struct ib_uverbs_reg_mr_resp, .mr_handle = key, .lkey = key, .rkey = key);
	return error;
}

int register_dmabuf(struct call call)
{
	struct region_facts facts = {
		.iova = number_in(call, DMABUF(IOVA)),
		.length = number_in(call, DMABUF(LENGTH)),
		.access = number_in(call, DMABUF(ACCESS_FLAGS)),
		.is_dmabuf = true,
		.start = number_in(call, DMABUF(OFFSET)),
	};
	uint32_t key;
	int error = add_memory_region(call, facts, number_in(call, DMABUF(FD)), &key);

	if (!error)
		give_region(call, key, DMABUF(HANDLE), DMABUF(RESP_LKEY), DMABUF(RESP_RKEY));
	return error;
}

// What ibv_reg_mr_ex sends.
int register_by_method(struct call call)
{
	bool is_dmabuf = attribute(call, FD);
	struct region_facts facts = {
		.iova = number_in(call, IOVA),
		.length = number_in(call, LENGTH),
		.access = number_in(call, ACCESS_FLAGS),
		.is_dmabuf = is_dmabuf,
		.start = number_in(call, is_dmabuf ? FD_OFFSET : ADDRESS),
	};
	uint32_t key;

	if (is_dmabuf == !!attribute(call, ADDRESS) || is_dmabuf != !!attribute(call, FD_OFFSET))
		return EINVAL;
	int error = add_memory_region(call, facts, number_in(call, FD), &key);
	if (!error)
		give_region(call, key, HANDLE, LKEY, RKEY);
	return error;
}

int register_umem(struct call call)
{
	struct ib_uverbs_attr *dmabuf = attribute(call, UMEM(DMABUF_FD));
	struct region_facts facts = {
		.length = number_in(call, UMEM(LEN)),
		.access = number_in(call, UMEM(ACCESS)),
		.is_dmabuf = dmabuf != NULL,
		.start = number_in(call, UMEM(ADDR)),
		.page_sizes = attribute(call, UMEM(PGSZ_BITMAP)) ? number_in(call, UMEM(PGSZ_BITMAP)) : -(uint64_t)PAGE,
	};
	uint32_t key;

	if (dmabuf && quirk(call.nic, "before_linux_6_1")) {
		if (dmabuf->flags & UVERBS_ATTR_F_MANDATORY)
			return EPROTONOSUPPORT;
		facts.is_dmabuf = false;
	}
	if (facts.access & ~UMEM_FLAGS || facts.page_sizes < PAGE)
		return EINVAL;
	// Where VRAM is that contiguous the kernel picks a page of 4 GiB if it may, and then rejects it.
	if (facts.is_dmabuf && quirk(call.nic, "contiguous_vram") && facts.page_sizes > UINT32_MAX)
		return EINVAL;
	int error = add_region(call.nic, facts, number_in(call, UMEM(DMABUF_FD)), &key);
	if (!error)
		ANSWER(call, UMEM(OUT_ID), uint32_t, give_handle(call, UMEM(HANDLE), key));
	return error;
}
