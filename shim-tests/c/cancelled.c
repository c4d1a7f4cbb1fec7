// A thread with a cancellation pending must get through a registration that logs and traces.
#include "common.h"

static struct verbs verbs;
static char *device;
static bool finished;

static void *work(void *unused)
{
	pthread_cancel(pthread_self());
	check_registers(verbs, device);
	finished = true;
	pthread_testcancel();
	abort();
}

int main(void)
{
	verbs = open_verbs(VERBS);
	device = cuda_memory(load(CUDA));
	run_threads(1, work);
	CHECK(finished);
}
