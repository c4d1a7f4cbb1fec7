// The kernel's uverbs interface, as far as the unmodified libibverbs and its providers need it to
// open a NIC and register memory. Nothing is ever sent.
#pragma once
#include "../driver.h"
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

// These agree with write_trees.py.
enum { UVERBS_MAJOR = 231, FIRST_MINOR = 192, NICS = 4 };
// Debian 12's headers lack these.
enum { RDMA_DRIVER_IONIC = 21, UVERBS_METHOD_REG_MR = 5 };

// nics.c

struct nic {
	const char *name;
	uint32_t driver, vendor;
};

extern const struct nic nics[NICS];
bool is_plugged_in(const struct nic *nic);
// 0 if the NIC does not have that quirk.
uint64_t quirk(const struct nic *nic, const char *name);
// The errno with which the NIC refuses the atomic right, or 0.
int atomics_errno(const struct nic *nic);

// attributes.c: the arguments of one ioctl.

struct call {
	const struct nic *nic;
	struct ib_uverbs_ioctl_hdr *header;
};

bool is_readable(uint64_t address, uint64_t length);
struct ib_uverbs_attr *attribute(struct call call, uint16_t id);
// 0 or null if the attribute is absent.
uint64_t number_in(struct call call, uint16_t id);
const void *struct_in(struct call call, uint16_t id);
void write_out(struct call call, uint16_t id, const void *value, size_t size);
#define ANSWER(call, id, type, ...) write_out(call, id, &(type){ __VA_ARGS__ }, sizeof(type))
uint32_t new_number(void);
uint32_t give_handle(struct call call, uint16_t id, uint32_t handle);

// Each of the rest returns 0 or an errno.

// device.c
int get_context(struct call call);
int query_device(struct call call);
int query_port(struct call call);

// registration.c
int register_by_write(struct call call);
int register_dmabuf(struct call call);
int register_by_method(struct call call);
int register_umem(struct call call);

// regions.c: the memory that the NICs can reach.

// What a NIC was asked for. Tests read it through emulated_region.
struct region_facts {
	uint64_t iova, length;
	uint32_t access, is_dmabuf;
	// An offset into the dma-buf, or else an address.
	uint64_t start;
	// Only for a DEVX umem, which has no iova.
	uint64_t page_sizes;
};

int add_region(const struct nic *nic, struct region_facts facts, int dmabuf, uint32_t *key);
int remove_region(uint32_t key);
