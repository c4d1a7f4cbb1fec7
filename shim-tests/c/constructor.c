// Registers from a constructor: before the shim's if preloaded after it, or inside dlopen.
#include "common.h"

__attribute__((constructor)) static void register_early(void)
{
	check_registers(open_verbs(VERBS), cuda_memory(load(CUDA)));
}
