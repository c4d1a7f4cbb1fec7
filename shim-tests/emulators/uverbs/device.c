// What a NIC says about itself.
#include "uverbs.h"
#include <rdma/bnxt_re-abi.h>
#include <rdma/efa-abi.h>
#include <rdma/mlx5-abi.h>

enum { PAGE_SHIFT = 12, ATOMIC_NONE = 0, ATOMIC_HCA = 1 };
enum { PORT_ACTIVE = 4, LINK_UP = 5, MTU_4096 = 5, LINK_LAYER_INFINIBAND = 1 };

// The start of `struct ionic_ctx_resp`, which Debian 12's headers lack.
struct ionic_context {
	uint32_t reserved, page_shift;
	uint64_t doorbell_offset;
	uint16_t version;
	uint8_t opcode_counts_and_queue_types[8], dma_engines;
};

// Each provider refuses to start without a few answers of its own.
int get_context(struct call call)
{
	ANSWER(call, UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, uint32_t, 1);
	ANSWER(call, UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT, uint64_t, IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS);
	switch (call.nic->driver) {
	case RDMA_DRIVER_MLX5:
		// With no doorbell registers given here, the provider asks for each page as it needs it.
		ANSWER(call, UVERBS_ATTR_UHW_OUT, struct mlx5_ib_alloc_ucontext_resp, .num_ports = 1, .qp_tab_size = 1 << 17,
		       .bf_reg_size = 512, .cache_line_size = 64, .cqe_version = 1, .log_uar_size = PAGE_SHIFT,
		       .num_uars_per_page = 1);
		break;
	case RDMA_DRIVER_EFA:
		ANSWER(call, UVERBS_ATTR_UHW_OUT, struct efa_ibv_alloc_ucontext_resp,
		       .cmds_supp_udata_mask = EFA_USER_CMDS_SUPP_UDATA_CREATE_AH);
		break;
	case RDMA_DRIVER_BNXT_RE:
		ANSWER(call, UVERBS_ATTR_UHW_OUT, struct bnxt_re_uctx_resp, .pg_size = PAGE);
		break;
	case RDMA_DRIVER_IONIC:
		ANSWER(call, UVERBS_ATTR_UHW_OUT, struct ionic_context, .page_shift = PAGE_SHIFT, .version = 2, .dma_engines = 2);
		break;
	}
	return 0;
}

int query_device(struct call call)
{
	struct ib_uverbs_ex_query_device_resp answer = {
		.response_length = sizeof answer,
		.base.vendor_id = call.nic->vendor,
		.base.max_mr_size = quirk(call.nic, "max_mr_size") ?: UINT64_MAX,
		.base.page_size_cap = -(uint64_t)PAGE,
		.base.max_qp = 1024,
		.base.atomic_cap = atomics_errno(call.nic) ? ATOMIC_NONE : ATOMIC_HCA,
		.base.phys_port_cnt = 1,
	};

	// libibverbs sends an empty request to learn whether commands may come by ioctl.
	if (!attribute(call, UVERBS_ATTR_CORE_IN))
		return ENOSPC;
	write_out(call, UVERBS_ATTR_CORE_OUT, &answer, sizeof answer);
	return 0;
}

int query_port(struct call call)
{
	ANSWER(call, UVERBS_ATTR_QUERY_PORT_RESP, struct ib_uverbs_query_port_resp, .state = PORT_ACTIVE,
	       .phys_state = LINK_UP, .max_mtu = MTU_4096, .active_mtu = MTU_4096, .lid = 1,
	       .link_layer = LINK_LAYER_INFINIBAND, .flags = quirk(call.nic, "grh_required") ? IB_UVERBS_QPF_GRH_REQUIRED : 0);
	return 0;
}
