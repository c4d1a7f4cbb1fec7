// Registers GPU and host memory, by look-up and then as a linked program would.
#include "common.h"

int main(void)
{
	CHECK(dlopen(VERBS, RTLD_NOW | RTLD_GLOBAL));
	struct verbs verbs = open_verbs(VERBS);
	char *device = cuda_memory(load(CUDA));

	check_registers(verbs, device);
	verbs.reg_mr = symbol(RTLD_DEFAULT, "ibv_reg_mr");
	check_registers(verbs, device);
	check_registers(verbs, host_memory());
}
