// The ioctls of a render node. ROCr uses them for VMM, and from 7.2 for IPC.
#include "amdgpu.h"
#include <drm/amdgpu_drm.h>

#define NUMBER(name) _IOC_NR(DRM_IOCTL_##name)

static void give_text(char *room, __kernel_size_t *length, const char *text)
{
	if (room)
		memcpy(room, text, MIN(*length, strlen(text)));
	*length = strlen(text);
}

static int get_version(struct drm_version *version)
{
	version->version_major = 3;
	version->version_minor = 61;
	give_text(version->name, &version->name_len, "amdgpu");
	give_text(version->date, &version->date_len, "0");
	give_text(version->desc, &version->desc_len, "AMD GPU");
	return 0;
}

static int get_info(struct drm_amdgpu_info *question)
{
	union {
		struct drm_amdgpu_info_device device;
		uint32_t word;
	} answer = { 0 };

	switch (question->query) {
	case AMDGPU_INFO_ACCEL_WORKING:
		answer.word = true;
		break;
	case AMDGPU_INFO_DEV_INFO:
		answer.device.device_id = 0x74a1;
		answer.device.family = AMDGPU_FAMILY_AI;
		answer.device.gpu_counter_freq = 100000;
		answer.device.virtual_address_offset = 0x10000;
		answer.device.virtual_address_max = 1ull << 47;
		answer.device.virtual_address_alignment = PAGE;
		break;
	case AMDGPU_INFO_READ_MMR_REG:
		break;
	default:
		return EINVAL;
	}
	memcpy((void *)question->return_pointer, &answer, MIN(question->return_size, sizeof answer));
	return 0;
}

// However often a buffer is imported, it has one handle on a device.
static int import(int gpu, struct drm_prime_handle *arguments)
{
	struct buffer *buffer = import_dmabuf(arguments->fd);

	if (!buffer)
		return EINVAL;
	arguments->handle = number_of_handle(gpu, buffer);
	if (arguments->handle)
		release_buffer(buffer);
	else
		arguments->handle = add_handle((struct handle){ buffer, gpu });
	return 0;
}

static int export(struct handle *handle, struct drm_prime_handle *arguments)
{
	return export_dmabuf(handle->buffer, (uint32_t *)&arguments->fd);
}

static int get_mmap_offset(struct handle *handle, union drm_amdgpu_gem_mmap *arguments)
{
	arguments->out.addr_ptr = mmap_offset_of(handle->buffer);
	return 0;
}

static int change_mapping(struct handle *handle, struct drm_amdgpu_gem_va *change)
{
	switch (change->operation) {
	case AMDGPU_VA_OP_MAP:
		return map_on_gpu(handle->owner, handle, change->va_address, change->map_size, change->offset_in_bo);
	case AMDGPU_VA_OP_UNMAP:
		unmap_from_gpu(handle->owner, handle, change->va_address);
		return 0;
	}
	return EINVAL;
}

static int exchange_metadata(struct handle *handle, struct drm_amdgpu_gem_metadata *arguments)
{
	uint8_t *kept = handle->buffer->facts->metadata;

	_Static_assert(sizeof arguments->data <= sizeof handle->buffer->facts->metadata, "there is no room for metadata");
	if (arguments->op == AMDGPU_GEM_METADATA_OP_SET_METADATA)
		memcpy(kept, &arguments->data, sizeof arguments->data);
	else
		memcpy(&arguments->data, kept, sizeof arguments->data);
	return 0;
}

static int describe(struct handle *handle, struct drm_amdgpu_gem_op *arguments)
{
	bool is_vram = handle->buffer->facts->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM;

	if (arguments->op != AMDGPU_GEM_OP_GET_GEM_CREATE_INFO)
		return EINVAL;
	*(struct drm_amdgpu_gem_create_in *)arguments->value = (struct drm_amdgpu_gem_create_in){
		.bo_size = handle->buffer->size,
		.alignment = PAGE,
		.domains = is_vram ? AMDGPU_GEM_DOMAIN_VRAM : AMDGPU_GEM_DOMAIN_GTT,
	};
	return 0;
}

int drm_ioctl(int gpu, unsigned number, void *arguments)
{
	switch (number) {
	case NUMBER(VERSION): return get_version(arguments);
	case NUMBER(AMDGPU_INFO): return get_info(arguments);
	case NUMBER(PRIME_FD_TO_HANDLE): return import(gpu, arguments);
	}

	// Each of the rest starts with a handle.
	struct handle *handle = find_handle(gpu, *(uint32_t *)arguments);
	if (!handle)
		return ENOENT;
	switch (number) {
	case NUMBER(PRIME_HANDLE_TO_FD): return export(handle, arguments);
	case NUMBER(GEM_CLOSE): return close_handle(handle);
	case NUMBER(AMDGPU_GEM_MMAP): return get_mmap_offset(handle, arguments);
	case NUMBER(AMDGPU_GEM_VA): return change_mapping(handle, arguments);
	case NUMBER(AMDGPU_GEM_METADATA): return exchange_metadata(handle, arguments);
	case NUMBER(AMDGPU_GEM_OP): return describe(handle, arguments);
	}
	return ENOTTY;
}
