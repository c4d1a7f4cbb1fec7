// Times one thing with and without the shim, in alternating batches in one process, and prints the
// two medians in nanoseconds. report.py runs it under the right preload.
#include "../../fixtures/programs/common.h"
#include <spawn.h>
#include <sys/ioctl.h>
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
static char *preloads[2];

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

static void gpu_by_shim(void) { deregister(gpu_region()); }

// The real and the hooked ioctl cannot be swapped within one process, so report.py runs this one
// with and without the shim. Regions on other mappings stay live meanwhile, and so are watched.
static void time_mapping(int regions)
{
	enum { HANDLE = 2 << 20, ROUNDS = 1001 };
	const int on_first_gpu[8] = { 1, 0, 1, 0 }, read_and_write[3] = { 1, 0, 3 };
	void *cuda = load(CUDA);
	char *start;
	uint64_t handle;
	double times[2][ROUNDS];

	CHECK(!CALL(int, cuda, "cuMemAddressReserve", &start, 2L * HANDLE, 0L, 0L, 0L));
	CHECK(!CALL(int, cuda, "cuMemCreate", &handle, (long)HANDLE, on_first_gpu, 0L));
	int (*map)() = symbol(cuda, "cuMemMap"), (*set_access)() = symbol(cuda, "cuMemSetAccess");
	int (*unmap)() = symbol(cuda, "cuMemUnmap");
	CHECK(!map(start, (long)HANDLE, 0L, handle, 0L) && !set_access(start, (long)HANDLE, read_and_write, 1L));
	for (address = start; regions > 0; regions--, address += HANDLE / 1024)
		gpu_region();

	for (int round = 0; round < ROUNDS; round++) {
		double began = nanoseconds();
		CHECK(!map(start + HANDLE, (long)HANDLE, 0L, handle, 0L));
		CHECK(!set_access(start + HANDLE, (long)HANDLE, read_and_write, 1L));
		double mapped = nanoseconds();
		CHECK(!unmap(start + HANDLE, (long)HANDLE));
		times[0][round] = mapped - began, times[1][round] = nanoseconds() - mapped;
	}
	for (int step = 0; step < 2; step++)
		print_median(times[step], ROUNDS);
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
		times[0][batch] = time_batch(baseline, count);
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
	verbs = load(VERBS);
	pd = symbol(verbs, "null_pd");
	real_verb = symbol(verbs, "ibv_reg_mr_iova2");
	shim_verb = dlsym(RTLD_DEFAULT, "ibv_reg_mr_iova2");
	register_dmabuf = symbol(verbs, "ibv_reg_dmabuf_mr");
	deregister = symbol(verbs, "ibv_dereg_mr");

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
		time_mapping(atoi(arguments[2]));
	} else if (!strcmp(what, "ioctl")) {
		real_ioctl = symbol(load("libc.so.6"), what);
		shim_ioctl = symbol(RTLD_DEFAULT, what);
		CHECK(real_ioctl != shim_ioctl);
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
