// Loads libibverbs only as a local plugin's dependency, with RTLD_DEEPBIND if asked.
#include "common.h"

int main(int count, char **arguments)
{
	void *plugin = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL | (count > 2 ? RTLD_DEEPBIND : 0));
	CHECK(plugin);
	struct verbs verbs = open_verbs(VERBS);

	verbs.reg_mr = symbol(plugin, "register_in_plugin");
	check_registers(verbs, host_memory());
	check_registers(verbs, cuda_memory(load(CUDA)));
}
