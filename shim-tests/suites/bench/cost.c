// Times one thing with and without the shim, in alternating batches in one process, and prints the
// two medians in nanoseconds. report.py runs it under the right preload.
#include "../../fixtures/programs/common.h"
#include <spawn.h>
#include <asm/ioctls.h>
#include <time.h>

enum { BATCHES = 101, LENGTH = 2 * PAGE };

typedef void *iova2(void *pd, void *address, size_t length, void *iova, unsigned access);
typedef void *look_up(void *handle, const char *name, const char *version);

static void *verbs, *pd, *context;
static char *address;
static iova2 *real_verb, *shim_verb;
static look_up *real_look_up, *shim_look_up;
static int (*push)(void *), (*pop)(void **), (*export)(int *, char *, size_t, int, long), (*deregister)(void *);
static void *(*register_dmabuf)(void *, long, size_t, void *, int, int);
static int (*real_ioctl)(int, unsigned long, ...), (*shim_ioctl)(int, unsigned long, ...);
static int (*shim_deregister)(void *);
static char *preloads[2];
static bool is_baseline;

// This program comes before every preload, so a baseline's requests to the GPU driver can go past the shim.
int ioctl(int fd, unsigned long request, void *argument)
{
	return (is_baseline ? real_ioctl : shim_ioctl)(fd, request, argument);
}

static double nanoseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

static void print_median(double *times, int count)
{
	qsort(times, count, sizeof *times, ascending);
	printf("%.1f ", times[count / 2]);
}

static void host_direct(void) { CHECK(real_verb(pd, address, LENGTH, address, RIGHTS)); }
static void host_by_shim(void) { CHECK(shim_verb(pd, address, LENGTH, address, RIGHTS)); }
static void look_up_direct(void) { CHECK(real_look_up(verbs, "null_pd", "libibverbs.so.1")); }
static void look_up_by_shim(void) { CHECK(shim_look_up(verbs, "null_pd", "libibverbs.so.1")); }

// The kernel answers this one before it looks at the file.
static void ioctl_direct(void) { CHECK(!real_ioctl(0, FIOCLEX, NULL)); }
static void ioctl_by_shim(void) { CHECK(!shim_ioctl(0, FIOCLEX, NULL)); }

static void gpu_by_hand(void)
{
	int fd;
	void *popped, *region;
	CHECK(!push(context) && !export(&fd, address - OFFSET % PAGE, LENGTH + PAGE, 1, 0) && !pop(&popped));
	CHECK((region = register_dmabuf(pd, OFFSET % PAGE, LENGTH, address, fd, RIGHTS)) && !close(fd));
	deregister(region);
}

static void *gpu_region(void)
{
	void *region = shim_verb(pd, address, LENGTH, address, RIGHTS);
	CHECK(region);
	return region;
}

static void gpu_by_shim(void) { shim_deregister(gpu_region()); }

static int (*allocate)(char **, size_t), (*release)(char *);

static void allocate_and_free(void)
{
	char *memory;
	CHECK(!allocate(&memory, 4 << 20) && !release(memory));
}

enum { HANDLE = 2 << 20 };
static int (*map)(), (*set_access)(), (*unmap)();
static uint64_t handle;

static void map_at(char *start)
{
	const int read_and_write[3] = { 1, 0, 3 };
	CHECK(!map(start, (long)HANDLE, 0L, handle, 0L) && !set_access(start, (long)HANDLE, read_and_write, 1L));
}

static void map_and_unmap(void)
{
	map_at(address);
	CHECK(!unmap(address, (long)HANDLE));
}

// Leaves `address` at an unmapped part of a reservation, beside a mapping with live regions.
static void reserve_beside(int regions)
{
	const int on_first_gpu[8] = { 1, 0, 1, 0 };
	void *cuda = load(CUDA);
	char *start;

	map = symbol(cuda, "cuMemMap"), set_access = symbol(cuda, "cuMemSetAccess"), unmap = symbol(cuda, "cuMemUnmap");
	CHECK(!CALL(int, cuda, "cuMemAddressReserve", &start, 2L * HANDLE, 0L, 0L, 0L));
	CHECK(!CALL(int, cuda, "cuMemCreate", &handle, (long)HANDLE, on_first_gpu, 0L));
	map_at(start);
	for (address = start; regions > 0; regions--, address += HANDLE / 1024)
		gpu_region();
	address = start + HANDLE;
}

static void start_true(char *preload)
{
	pid_t child;
	int status;
	CHECK(!posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){ "true", NULL }, (char *[]){ preload, NULL }));
	CHECK(wait(&status) == child && status == 0);
}

static void start_with_empty(void) { start_true(preloads[0]); }
static void start_with_shim(void) { start_true(preloads[1]); }

static double time_batch(void (*work)(void), int count)
{
	double began = nanoseconds();
	for (int done = 0; done < count; done++)
		work();
	return (nanoseconds() - began) / count;
}

static void compare(void (*baseline)(void), void (*with_shim)(void), int count)
{
	double times[2][BATCHES];
	for (int batch = 0; batch < BATCHES; batch++) {
		is_baseline = true;
		times[0][batch] = time_batch(baseline, count);
		is_baseline = false;
		times[1][batch] = time_batch(with_shim, count);
	}
	for (int side = 0; side < 2; side++)
		print_median(times[side], BATCHES);
}

static char *start_cuda(void)
{
	void *cuda = load(CUDA);
	char *device = cuda_memory(cuda);
	push = symbol(cuda, "cuCtxPushCurrent_v2");
	pop = symbol(cuda, "cuCtxPopCurrent_v2");
	export = symbol(cuda, "cuMemGetHandleForAddressRange");
	CHECK(!CALL(int, cuda, "cuCtxGetCurrent", &context));
	return device;
}

int main(int count, char **arguments)
{
	const char *what = arguments[1];
	real_ioctl = symbol(load("libc.so.6"), "ioctl");
	shim_ioctl = symbol(RTLD_NEXT, "ioctl");
	CHECK(real_ioctl != shim_ioctl);
	verbs = load(VERBS);
	pd = symbol(verbs, "null_pd");
	real_verb = symbol(verbs, "ibv_reg_mr_iova2");
	shim_verb = dlsym(RTLD_DEFAULT, "ibv_reg_mr_iova2");
	register_dmabuf = symbol(verbs, "ibv_reg_dmabuf_mr");
	deregister = symbol(verbs, "ibv_dereg_mr");
	shim_deregister = dlsym(RTLD_DEFAULT, "ibv_dereg_mr");

	if (!strcmp(what, "host")) {
		address = malloc(LENGTH);
		start_cuda();
		compare(host_direct, host_by_shim, 20000);
	} else if (!strcmp(what, "gpu")) {
		// The other arguments are how many regions to keep live, and libraries to load.
		address = start_cuda();
		*(int *)symbol(verbs, "null_refuses_plain") = 1;
		for (int live = atoi(arguments[2]); live > 0; live--)
			gpu_region();
		for (int index = 3; index < count; index++)
			load(arguments[index]);
		compare(gpu_by_hand, gpu_by_shim, 200);
	} else if (!strcmp(what, "map")) {
		start_cuda();
		*(int *)symbol(verbs, "null_refuses_plain") = 1;
		reserve_beside(atoi(arguments[2]));
		compare(map_and_unmap, map_and_unmap, 100);
	} else if (!strcmp(what, "allocate")) {
		address = start_cuda();
		*(int *)symbol(verbs, "null_refuses_plain") = 1;
		for (int live = atoi(arguments[2]); live > 0; live--)
			gpu_region();
		allocate = symbol(load(CUDA), "cuMemAlloc_v2");
		release = symbol(load(CUDA), "cuMemFree_v2");
		compare(allocate_and_free, allocate_and_free, 100);
	} else if (!strcmp(what, "ioctl")) {
		compare(ioctl_direct, ioctl_by_shim, 10000);
	} else if (!strcmp(what, "start")) {
		memcpy(preloads, &arguments[2], sizeof preloads);
		compare(start_with_empty, start_with_shim, 30);
	} else {
		real_look_up = symbol(load("libc.so.6"), what);
		shim_look_up = symbol(RTLD_DEFAULT, what);
		CHECK(real_look_up != shim_look_up);
		compare(look_up_direct, look_up_by_shim, 10000);
	}
}
