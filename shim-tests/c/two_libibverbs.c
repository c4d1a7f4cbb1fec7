// Each protection domain must go to the copy that made it. The mock aborts otherwise.
#include "common.h"

int main(int count, char **arguments)
{
	struct verbs copies[] = { open_verbs(VERBS), open_verbs(arguments[1]) };
	char *device = rocm_memory(load(HSA));

	for (int turn = 0; turn < 8; turn++) {
		struct verbs verbs = copies[turn % 2];
		if (turn >= 4)
			verbs.reg_mr = symbol(RTLD_DEFAULT, "ibv_reg_mr");
		check_registers(verbs, device);
		check_registers(verbs, host_memory());
	}
}
