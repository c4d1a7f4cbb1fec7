// A library whose constructor waits for a thread that registers. dlopen holds its lock meanwhile.
#include "common.h"

static struct verbs verbs;
static char *device;

static void *register_both(void *unused)
{
	check_registers(verbs, host_memory());
	check_registers(verbs, device);
	return NULL;
}

__attribute__((constructor)) static void start(void)
{
	alarm(20);
	verbs = open_verbs(VERBS);
	device = cuda_memory(load(CUDA));
	run_threads(1, register_both);
}
