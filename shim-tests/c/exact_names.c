// Only libibverbs' own verbs, in the versions that the shim knows, are substituted.
#include "common.h"

static bool is_in(void *address, const char *file)
{
	Dl_info info;
	return dladdr(address, &info) && strstr(info.dli_fname, file);
}

int main(int count, char **arguments)
{
	void *verbs = load(VERBS), *unrelated = load(CUDA), *plugin = load(arguments[1]);

	CHECK(is_in(dlvsym(verbs, "ibv_reg_mr", "IBVERBS_1.1"), "renamed"));
	CHECK(is_in(dlvsym(verbs, "ibv_reg_mr", "IBVERBS_1.0"), VERBS));
	CHECK(!dlvsym(verbs, "ibv_reg_mr", "IBVERBS_1.10") && !dlsym(verbs, "ibv_reg_m"));
	CHECK(!dlvsym(unrelated, "ibv_reg_mr", "IBVERBS_1.1") && !dlsym(unrelated, "ibv_reg_mr"));
	CHECK(is_in(dlsym(plugin, "ibv_reg_mr_lookalike"), "plugin"));
	CHECK(is_in(dlvsym(plugin, "ibv_reg_mr", "IBVERBS_1.1"), "plugin") && is_in(dlsym(plugin, "ibv_reg_mr"), "plugin"));
}
