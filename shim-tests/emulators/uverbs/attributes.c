// Reading and answering an ioctl's attributes.
#include "uverbs.h"
#include <sys/uio.h>

// The kernel is asked, since a load would crash. Only the ends are tried.
bool is_readable(uint64_t address, uint64_t length)
{
	char bytes[2];
	struct iovec here = { bytes, 2 }, ends[] = { { (void *)address, 1 }, { (void *)(address + length - 1), 1 } };

	return process_vm_readv(getpid(), &here, 1, ends, 2, 0) == 2;
}

struct ib_uverbs_attr *attribute(struct call call, uint16_t id)
{
	for (uint16_t index = 0; index < call.header->num_attrs; index++)
		if (call.header->attrs[index].attr_id == id)
			return &call.header->attrs[index];
	return NULL;
}

// An input of up to eight bytes lies in the attribute itself, as does a handle, whose length is 0.
uint64_t number_in(struct call call, uint16_t id)
{
	struct ib_uverbs_attr *found = attribute(call, id);

	if (!found)
		return 0;
	return found->len == sizeof(uint32_t) ? (uint32_t)found->data : found->data;
}

const void *struct_in(struct call call, uint16_t id)
{
	struct ib_uverbs_attr *found = attribute(call, id);

	if (!found)
		return NULL;
	return found->len <= sizeof found->data ? &found->data : (void *)found->data;
}

void write_out(struct call call, uint16_t id, const void *value, size_t size)
{
	struct ib_uverbs_attr *found = attribute(call, id);

	if (!found)
		return;
	memset((void *)found->data, 0, found->len);
	memcpy((void *)found->data, value, MIN(size, found->len));
	found->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
}

uint32_t new_number(void)
{
	static _Atomic uint32_t last;

	return ++last;
}

uint32_t give_handle(struct call call, uint16_t id, uint32_t handle)
{
	return attribute(call, id)->data = handle;
}
