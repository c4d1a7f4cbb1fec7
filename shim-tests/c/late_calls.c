// Registers inside dlopen, and after a thread's and the process's thread-locals are destroyed.
#include "common.h"

static struct verbs verbs;
static char *device;

static void register_device(void) { check_registers(verbs, device); }
static void in_key_destructor(void *unused) { register_device(); }

static void *short_life(void *unused)
{
	pthread_key_t key;
	CHECK(!pthread_key_create(&key, in_key_destructor) && !pthread_setspecific(key, &key));
	register_device();
	return NULL;
}

int main(int count, char **arguments)
{
	load(arguments[1]);
	verbs = open_verbs(VERBS);
	device = cuda_memory(load(CUDA));
	run_threads(1, short_life);
	atexit(register_device);
}
