// The ioctls of /dev/kfd, at interface 1.17.
#include "amdgpu.h"

#define NUMBER(name) _IOC_NR(AMDKFD_IOC_##name)
#define FLAG(name) KFD_IOC_ALLOC_MEM_FLAGS_##name

// Debian 12's header stops at interface 1.11, and only AMD's DKMS driver has the IPC pair.
enum { EXPORT_DMABUF = 0x24, RUNTIME_ENABLE = 0x25, IPC_IMPORT = 0x80, IPC_EXPORT = 0x81 };

struct export_dmabuf_args {
	uint64_t handle;
	uint32_t flags, fd;
};

// The driver chooses these 16 bytes, and the program carries them to the other process.
struct ipc_name {
	uint32_t holder, memfd, flags, unused;
};

struct ipc_export_args {
	uint64_t handle;
	struct ipc_name name;
	uint32_t gpu_id, flags;
};

struct ipc_import_args {
	__u64 handle, address, mmap_offset;
	struct ipc_name name;
	uint32_t gpu_id, flags;
};

static struct handle *kfd_handle(uint64_t handle)
{
	return find_handle(IN_KFD, (uint32_t)handle);
}

static int give_handle(struct buffer *buffer, uint32_t gpu_id, uint64_t address, __u64 *handle)
{
	if (!buffer)
		return EINVAL;
	*handle = (uint64_t)gpu_id << 32 | add_handle((struct handle){ buffer, IN_KFD, address });
	return 0;
}

static int get_version(struct kfd_ioctl_get_version_args *arguments)
{
	*arguments = (struct kfd_ioctl_get_version_args){ 1, 17 };
	return 0;
}

static int set_xnack_mode(struct kfd_ioctl_set_xnack_mode_args *arguments)
{
	if (arguments->xnack_enabled > 0)
		return EPERM;
	arguments->xnack_enabled = 0;
	return 0;
}

static int get_available_memory(struct kfd_ioctl_get_available_memory_args *arguments)
{
	arguments->available = free_vram(arguments->gpu_id - FIRST_GPU_ID);
	return 0;
}

static int get_clock_counters(struct kfd_ioctl_get_clock_counters_args *arguments)
{
	arguments->gpu_clock_counter = gpu_ticks();
	arguments->cpu_clock_counter = arguments->system_clock_counter = nanoseconds();
	arguments->system_clock_freq = 1000000000;
	return 0;
}

static int get_apertures(struct kfd_ioctl_get_process_apertures_new_args *arguments)
{
	struct kfd_process_device_apertures *apertures = (void *)arguments->kfd_process_device_apertures_ptr;

	for (uint32_t gpu = 0; gpu < MIN(arguments->num_of_nodes, GPUS); gpu++)
		apertures[gpu] = (struct kfd_process_device_apertures){
			.gpu_id = FIRST_GPU_ID + gpu,
			.gpuvm_base = 0x10000,
			.gpuvm_limit = (1ull << 47) - 1,
			.lds_base = 1ull << 48,
			.lds_limit = (1ull << 48) + UINT32_MAX,
			.scratch_base = 2ull << 48,
			.scratch_limit = (2ull << 48) + UINT32_MAX,
		};
	arguments->num_of_nodes = GPUS;
	return 0;
}

static int allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *arguments)
{
	int gpu = arguments->gpu_id - FIRST_GPU_ID;
	struct buffer *buffer;

	if (!arguments->size)
		return EINVAL;
	if (arguments->flags & FLAG(VRAM) && arguments->size > free_vram(gpu))
		return ENOMEM;
	// For the program's own pages, this field brings their address in.
	if (arguments->flags & FLAG(USERPTR))
		buffer = wrap_user_pages(arguments->mmap_offset, arguments->size);
	else
		buffer = create_buffer(gpu, arguments->size, arguments->flags);
	if (!buffer)
		return ENOMEM;
	arguments->mmap_offset = mmap_offset_of(buffer);
	return give_handle(buffer, arguments->gpu_id, arguments->va_addr, &arguments->handle);
}

// Mapping and unmapping have the same arguments.
static int change_mappings(struct kfd_ioctl_map_memory_to_gpu_args *arguments, bool maps)
{
	struct handle *handle = kfd_handle(arguments->handle);
	const uint32_t *gpu_ids = (void *)arguments->device_ids_array_ptr;

	if (!handle)
		return EINVAL;
	for (; arguments->n_success < arguments->n_devices; arguments->n_success++) {
		int gpu = gpu_ids[arguments->n_success] - FIRST_GPU_ID;

		if (!maps)
			unmap_from_gpu(gpu, handle, ANY_ADDRESS);
		else if (map_on_gpu(gpu, handle, handle->address, handle->buffer->size, 0))
			return EINVAL;
	}
	return 0;
}

static int export(struct export_dmabuf_args *arguments)
{
	struct handle *handle = kfd_handle(arguments->handle);

	return handle ? export_dmabuf(handle->buffer, &arguments->fd) : EINVAL;
}

static int describe_dmabuf(struct kfd_ioctl_get_dmabuf_info_args *arguments)
{
	struct buffer *buffer = import_dmabuf(arguments->dmabuf_fd);

	if (!buffer)
		return EINVAL;
	arguments->size = buffer->size;
	arguments->gpu_id = FIRST_GPU_ID + buffer->facts->gpu;
	arguments->flags = buffer->facts->flags & (FLAG(VRAM) | FLAG(GTT) | FLAG(PUBLIC));
	arguments->metadata_size = 0;
	release_buffer(buffer);
	return 0;
}

static int import(struct kfd_ioctl_import_dmabuf_args *arguments)
{
	return give_handle(import_dmabuf(arguments->dmabuf_fd), arguments->gpu_id, arguments->va_addr, &arguments->handle);
}

static int export_by_ipc(struct ipc_export_args *arguments)
{
	struct handle *handle = kfd_handle(arguments->handle);

	if (!handle || !handle->buffer->facts)
		return EINVAL;
	arguments->name = (struct ipc_name){ getpid(), handle->buffer->memfd, arguments->flags };
	return 0;
}

static int import_by_ipc(struct ipc_import_args *arguments)
{
	struct buffer *buffer = open_buffer(arguments->name.holder, arguments->name.memfd);

	if (!buffer)
		return EINVAL;
	arguments->mmap_offset = mmap_offset_of(buffer);
	arguments->flags = arguments->name.flags;
	return give_handle(buffer, arguments->gpu_id, arguments->address, &arguments->handle);
}

// Whatever attributes a range is given, the GPUs then see it.
static int set_svm_attributes(struct kfd_ioctl_svm_args *arguments)
{
	if (arguments->op != KFD_IOCTL_SVM_OP_SET_ATTR)
		return ENOTTY;
	share_host_range(arguments->start_addr, arguments->size);
	return 0;
}

int kfd_ioctl(unsigned number, void *arguments)
{
	// Several requests start with the id of an event or a queue, or with a handle.
	const uint32_t *id = arguments;

	switch (number) {
	case NUMBER(GET_VERSION): return get_version(arguments);
	case NUMBER(SET_XNACK_MODE): return set_xnack_mode(arguments);
	case NUMBER(AVAILABLE_MEMORY): return get_available_memory(arguments);
	case NUMBER(GET_CLOCK_COUNTERS): return get_clock_counters(arguments);
	case NUMBER(GET_PROCESS_APERTURES_NEW): return get_apertures(arguments);

	case NUMBER(ALLOC_MEMORY_OF_GPU): return allocate(arguments);
	case NUMBER(FREE_MEMORY_OF_GPU): return close_handle(kfd_handle(*id));
	case NUMBER(MAP_MEMORY_TO_GPU): return change_mappings(arguments, true);
	case NUMBER(UNMAP_MEMORY_FROM_GPU): return change_mappings(arguments, false);
	case NUMBER(SVM): return set_svm_attributes(arguments);

	case EXPORT_DMABUF: return export(arguments);
	case NUMBER(GET_DMABUF_INFO): return describe_dmabuf(arguments);
	case NUMBER(IMPORT_DMABUF): return import(arguments);
	case IPC_EXPORT: return export_by_ipc(arguments);
	case IPC_IMPORT: return import_by_ipc(arguments);

	case NUMBER(CREATE_EVENT): return create_event(arguments);
	case NUMBER(DESTROY_EVENT): return destroy_event(*id);
	case NUMBER(SET_EVENT): return set_event(*id);
	case NUMBER(RESET_EVENT): return reset_event(*id);
	case NUMBER(WAIT_EVENTS): return wait_for_events(arguments);
	case NUMBER(CREATE_QUEUE): return create_queue(arguments);
	case NUMBER(DESTROY_QUEUE): return destroy_queue(*id);

	// These set up hardware that is not here.
	case NUMBER(ACQUIRE_VM):
	case NUMBER(SET_MEMORY_POLICY):
	case NUMBER(SET_SCRATCH_BACKING_VA):
	case NUMBER(SET_TRAP_HANDLER):
	case NUMBER(UPDATE_QUEUE):
	case NUMBER(SET_CU_MASK):
	case RUNTIME_ENABLE: return 0;
	}
	return ENOTTY;
}
