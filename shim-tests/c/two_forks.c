// A GPU runtime is loaded between two forks, and started after them.
#include "common.h"

int main(void)
{
	struct verbs verbs = open_verbs(VERBS);

	go_on_in_a_child();
	check_registers(verbs, host_memory());
	void *cuda = load(CUDA);
	go_on_in_a_child();
	check_registers(verbs, cuda_memory(cuda));
}
