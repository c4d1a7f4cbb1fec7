// With the real ROCr loaded but not started, host memory must pass through and it must stay idle.
#include "common.h"

enum { NOT_INITIALIZED = 0x100B };

int main(int count, char **arguments)
{
	struct verbs verbs = open_verbs(VERBS);
	void *hsa = load(arguments[1]);
	uint32_t info[14] = { sizeof info };

	check_registers(verbs, host_memory());
	CHECK(!verbs.reg_mr(verbs.pd, (void *)PAGE, PAGE, RIGHTS) && errno == EFAULT);
	CHECK(CALL(int, hsa, "hsa_amd_pointer_info", host_memory(), info, NULL, NULL, NULL) == NOT_INITIALIZED);
}
