// With malloc failing, a registration that fails must still give null and errno, and say why.
#include "common.h"

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
static long successes_left = -1;

static bool fails(void)
{
	if (!successes_left)
		return errno = ENOMEM, true;
	successes_left--;
	return false;
}

void *malloc(size_t size) { return fails() ? NULL : __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return fails() ? NULL : __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return fails() ? NULL : __libc_realloc(old, size); }

int main(int count, char **arguments)
{
	struct verbs verbs = open_verbs(VERBS);
	char *device = rocm_memory(load(HSA));

	// The mock allocates at its first call, which this one makes without the shim.
	CHECK(!CALL(void *, verbs.library, "ibv_query_device", *(void **)verbs.pd, (char[PAGE]){ 0 }));
	successes_left = atoi(arguments[1]);
	// More rounds than the shim's reserve has blocks.
	for (int round = 0; round < 1000; round++) {
		CHECK(!verbs.reg_mr(verbs.pd, (void *)PAGE, PAGE, RIGHTS) && errno == EFAULT);
		CHECK(!verbs.reg_mr(verbs.pd, device, 1 << 30, RIGHTS) && errno == EFAULT);
	}
	_exit(0);
}
