// Prints what dlerror and errno are after each step. The shim must make no difference to it.
#include "common.h"

#define SHOW(step) \
	do { \
		CHECK(!dlsym(verbs.library, "pending")); \
		errno = ENOTTY; \
		bool found = step; \
		int after = errno; \
		printf("%s: %d, %d, %s\n", #step, found, after, dlerror() ?: "no error"); \
	} while (0)

int main(void)
{
	struct verbs verbs = open_verbs(VERBS);
	char *devices[] = { cuda_memory(load(CUDA)), rocm_memory(load(HSA)) };

	SHOW(verbs.reg_mr(verbs.pd, host_memory(), PAGE, RIGHTS));
	SHOW(verbs.reg_mr(verbs.pd, devices[0], 0, RIGHTS));
	for (int vendor = 0; vendor < 2; vendor++)
		SHOW((verbs.reg_mr(verbs.pd, devices[vendor], PAGE, RIGHTS), errno = 0));
	SHOW(dlvsym(verbs.library, "ibv_reg_mr", "IBVERBS_1.1"));
	SHOW(dlvsym(verbs.library, "ibv_reg_mr", "IBVERBS_9"));
	SHOW(dlvsym(verbs.library, "absent", "IBVERBS_1.1"));
	SHOW(dlsym(verbs.library, "ibv_reg_mr_iova2"));
	SHOW(dlsym(RTLD_NEXT, "absent"));
	SHOW(dlvsym(RTLD_DEFAULT, "absent", "IBVERBS_1.1"));
}
