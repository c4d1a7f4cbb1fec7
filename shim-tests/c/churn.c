// 32 threads register while one forks and another loads and unloads a GPU runtime.
// Usage: churn FORKS [quiet-loader]. With a quiet loader, each child loads a library as well.
#include "common.h"
#include <stdatomic.h>

enum { FORKER, LOADER, THREADS = 34 };

static struct verbs verbs, childs_own;
static char *device;
static atomic_int forks_left;
static bool loader_is_quiet;

static void fork_once(void)
{
	int status;
	if (!fork()) {
		alarm(60);
		check_registers(childs_own, host_memory());
		CHECK(!childs_own.reg_mr(childs_own.pd, device, PAGE, RIGHTS) && errno == EFAULT);
		// This hangs if the fork caught one of the shim's threads holding the loader's lock,
		// which they do not take while nothing is loaded.
		if (loader_is_quiet)
			load("libcudart.so.12");
		// At an exit, valgrind would take what the other threads held for leaks.
		CHECK(!execle("/bin/true", "true", NULL, (char *[]){ NULL }));
	}
	CHECK(wait(&status) > 0 && status == 0);
}

static void *work(void *role)
{
	while (forks_left > 0) {
		if (role == (void *)FORKER) {
			fork_once();
			forks_left--;
		} else if (role == (void *)LOADER && !loader_is_quiet) {
			CHECK(!dlclose(load(HSA)));
		} else {
			check_registers(verbs, host_memory());
			check_registers(verbs, device);
		}
		usleep(200);
	}
	return NULL;
}

int main(int count, char **arguments)
{
	forks_left = atoi(arguments[1]);
	loader_is_quiet = count > 2;
	verbs = open_verbs(VERBS);
	childs_own = open_verbs(VERBS);
	device = cuda_memory(load(CUDA));
	// The mocks set themselves up at first use, which a fork must not interrupt.
	check_registers(verbs, device);
	run_threads(THREADS, work);
}
