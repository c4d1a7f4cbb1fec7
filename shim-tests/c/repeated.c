// The same look-up, again and again on many threads, must not be taken for recursion.
#include "common.h"

static struct verbs verbs;

static void *look_up(void *unused)
{
	for (int round = 0; round < 5000; round++) {
		CHECK(dlvsym(verbs.library, "ibv_reg_mr", "IBVERBS_1.1") == verbs.reg_mr);
		CHECK(dlvsym(verbs.library, "ibv_alloc_pd", "IBVERBS_1.1") == dlsym(verbs.library, "ibv_alloc_pd"));
		CHECK(dlsym(verbs.library, "ibv_dereg_mr") == verbs.dereg_mr);
	}
	return NULL;
}

int main(void)
{
	verbs = open_verbs(VERBS);
	run_threads(8, look_up);
}
