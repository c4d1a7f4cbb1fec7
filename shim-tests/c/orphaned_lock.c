// Forks while another thread is inside dl_iterate_phdr, whose lock the child can then never take.
#include "common.h"

int main(void)
{
	struct verbs verbs = open_verbs(VERBS);
	char *device = rocm_memory(load(HSA));

	hold_the_loaders_lock();
	go_on_in_a_child();
	check_registers(verbs, host_memory());
	check_registers(verbs, device);
	CHECK(dlvsym(verbs.library, "ibv_reg_mr", "IBVERBS_1.1") == verbs.reg_mr);
	_exit(0);
}
