// The driver's entry points.
#include "amdgpu.h"
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <time.h>

pthread_mutex_t big_lock = PTHREAD_MUTEX_INITIALIZER;

uint64_t nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

// A GPU's clock runs at 100 MHz.
uint64_t gpu_ticks(void)
{
	return nanoseconds() / 10;
}

static bool owns(dev_t device)
{
	return major(device) == KFD_MAJOR || major(device) == DRM_MAJOR;
}

static int serve_ioctl(dev_t device, unsigned long request, void *arguments)
{
	bool is_kfd = major(device) == KFD_MAJOR;
	unsigned number = _IOC_NR(request);

	pthread_mutex_lock(&big_lock);
	int error = is_kfd ? kfd_ioctl(number, arguments) : drm_ioctl(minor(device) - FIRST_RENDER_MINOR, number, arguments);
	pthread_mutex_unlock(&big_lock);
	LOG("%s ioctl %#x: %s", is_kfd ? "KFD" : "DRM", number, strerror(error));
	return error;
}

// The kernel cannot pin a CPU mapping of VRAM, but it could pin one of a memfd. So VRAM that the
// program did not ask to reach with the CPU is mapped with no access.
static bool is_hidden_from_cpu(const struct buffer *buffer)
{
	uint32_t flags = buffer->facts->flags;

	return flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM && !(flags & KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC);
}

static void *serve_mmap(dev_t device, void *address, size_t length, int protection, int flags, off_t offset)
{
	// These are doorbells and registers, which nothing here reads.
	if (major(device) == KFD_MAJOR)
		return mmap(address, length, protection, flags | MAP_ANONYMOUS, -1, 0);

	void *mapping = MAP_FAILED;
	pthread_mutex_lock(&big_lock);
	struct buffer *buffer = buffer_at_mmap_offset(offset);
	if (buffer && length <= buffer->size)
		mapping = mmap(address, length, is_hidden_from_cpu(buffer) ? PROT_NONE : protection, flags, buffer->memfd, 0);
	else
		errno = EINVAL;
	pthread_mutex_unlock(&big_lock);
	return mapping;
}

const struct driver driver = {
	.name = "amdgpu",
	.root_variable = "EMULATED_AMDGPU",
	.paths = (const char *[]){ "/dev/kfd", "/dev/dri", "/sys/devices/virtual/kfd", "/sys/dev/char/226:", NULL },
	.owns = owns,
	.ioctl = serve_ioctl,
	.mmap = serve_mmap,
};
