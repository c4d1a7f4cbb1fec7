// The NICs. EMULATED_NICS, as `name[:quirk=number]...,...`, picks some of them and plants quirks.
#include "uverbs.h"

const struct nic nics[NICS] = {
	{ "mlx5_0", RDMA_DRIVER_MLX5, 0x02c9 },
	{ "efa_0", RDMA_DRIVER_EFA, 0x1d0f },
	{ "bnxt_re0", RDMA_DRIVER_BNXT_RE, 0x14e4 },
	{ "ionic_0", RDMA_DRIVER_IONIC, 0x1dd8 },
};

static const char *description(const struct nic *nic)
{
	return strstr(getenv("EMULATED_NICS") ?: nic->name, nic->name);
}

bool is_plugged_in(const struct nic *nic)
{
	return description(nic);
}

uint64_t quirk(const struct nic *nic, const char *name)
{
	char wanted[64];
	int length = snprintf(wanted, sizeof wanted, ":%s=", name);
	const char *text = description(nic) ?: "";
	const char *found = memmem(text, strcspn(text, ","), wanted, length);

	return found ? strtoull(found + length, NULL, 0) : 0;
}

int atomics_errno(const struct nic *nic)
{
	return nic->driver == RDMA_DRIVER_EFA ? EOPNOTSUPP : quirk(nic, "atomics_errno");
}
