// A GPU runtime may be absent, idle, loaded late under any name, shut down, unloaded and reloaded.
#include "common.h"

static struct verbs verbs;
static const char *name;
static void *runtime;
static bool is_rocm;

static void check_only_host_registers(void *stale)
{
	check_registers(verbs, host_memory());
	CHECK(!verbs.reg_mr(verbs.pd, stale, PAGE, RIGHTS) && errno == EFAULT);
}

static void *use_runtime(void *unused)
{
	check_only_host_registers((void *)PAGE);
	runtime = load(name);
	check_only_host_registers((void *)PAGE);
	CHECK(!CALL(long, runtime, "mock_calls", is_rocm ? "hsa_init" : "cuInit"));

	char *device = is_rocm ? rocm_memory(runtime) : cuda_memory(runtime);
	check_registers(verbs, device);
	if (is_rocm)
		CHECK(!CALL(int, runtime, "hsa_shut_down"));
	else
		CALL(void, runtime, "mock_fail", "cuPointerGetAttributes", 4, -1L);
	check_only_host_registers(device);
	CHECK(!dlclose(runtime));
	check_only_host_registers(device);
	return NULL;
}

int main(int count, char **arguments)
{
	name = arguments[1];
	is_rocm = strstr(name, "libhsa");
	verbs = open_verbs(VERBS);
	for (int life = 0; life < 3; life++) {
		run_threads(1, use_runtime);
		// The shim does not keep it loaded.
		CHECK(!dlopen(name, RTLD_NOW | RTLD_NOLOAD));
		check_only_host_registers((void *)PAGE);
	}
}
