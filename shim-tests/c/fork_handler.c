// A preload whose fork handler waits for a registration on another thread, as one does that takes
// the lock of a registration cache. It starts before the shim, so its handler runs after the shim's.
#include "common.h"
#include <time.h>

static struct verbs verbs;
static char *device;

static void *register_device(void *unused) { return check_registers(verbs, device), NULL; }

static void before_fork(void)
{
	time_t start = time(NULL);

	run_threads(1, register_device);
	CHECK(time(NULL) - start < 2);
}

__attribute__((constructor)) static void start(void)
{
	verbs = open_verbs(VERBS);
	device = cuda_memory(load(CUDA));
	pthread_atfork(before_fork, NULL, NULL);
}
