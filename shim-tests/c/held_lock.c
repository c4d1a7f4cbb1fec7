// Once GPU memory has been registered, more must register while another thread holds the loader's lock.
#include "common.h"

static struct verbs verbs;
static char *device;

static void *register_more(void *unused)
{
	check_registers(verbs, device);
	check_registers(verbs, host_memory());
	CHECK(!verbs.reg_mr(verbs.pd, (void *)PAGE, PAGE, RIGHTS) && errno == EFAULT);
	return NULL;
}

int main(void)
{
	verbs = open_verbs(VERBS);
	device = cuda_memory(load(CUDA));
	check_registers(verbs, device);
	hold_the_loaders_lock();
	alarm(20);
	register_more(NULL);
	run_threads(2, register_more);
	_exit(0);
}
