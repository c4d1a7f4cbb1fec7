// Prints how often look-ups and host registrations allocate. The shim must add nothing.
#include "common.h"

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
static long allocations;

void *malloc(size_t size) { return allocations++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return allocations++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return allocations++, __libc_realloc(old, size); }

int main(int count, char **arguments)
{
	void *library = load(VERBS);
	long start = allocations;
	CHECK(dlvsym(library, "ibv_alloc_pd", "IBVERBS_1.1") && dlsym(library, "ibv_alloc_pd"));
	CHECK(dlvsym(library, "ibv_reg_mr", "IBVERBS_1.1"));
	long by_first_look_ups = allocations - start;

	struct verbs verbs = open_verbs(VERBS);
	check_registers(verbs, host_memory());
	start = allocations;
	for (int round = atoi(arguments[1]); round > 0; round--)
		check_registers(verbs, host_memory());
	printf("%ld, %ld\n", by_first_look_ups, allocations - start);
}
