// Handles. As in the kernel, the lowest free number is used first, and 0 never is.
#include "amdgpu.h"

static struct handle handles[8192];

// The handle takes over the caller's reference to the buffer.
uint32_t add_handle(struct handle handle)
{
	for (uint32_t number = 1; number < COUNT(handles); number++) {
		if (!handles[number].buffer) {
			handles[number] = handle;
			return number;
		}
	}
	DIE("no handle is left");
}

struct handle *find_handle(int owner, uint32_t number)
{
	bool exists = number < COUNT(handles) && handles[number].buffer && handles[number].owner == owner;

	return exists ? &handles[number] : NULL;
}

uint32_t number_of_handle(int owner, struct buffer *buffer)
{
	for (uint32_t number = 1; number < COUNT(handles); number++)
		if (handles[number].buffer == buffer && handles[number].owner == owner)
			return number;
	return 0;
}

int close_handle(struct handle *handle)
{
	if (!handle)
		return EINVAL;
	unmap_from_gpu(ANY_GPU, handle, ANY_ADDRESS);
	release_buffer(handle->buffer);
	handle->buffer = NULL;
	return 0;
}
