// Another preload that hooks dlvsym, and answers for a verb with a wrapper of its own.
#include "common.h"

static reg_mr *real_verb;

static struct region *wrapper(void *pd, void *address, size_t length, int access)
{
	puts("wrapped");
	return real_verb(pd, address, length, access);
}

void *dlvsym(void *handle, const char *name, const char *version)
{
	void *found = ((void *(*)(void *, const char *, const char *))symbol(RTLD_NEXT, "dlvsym"))(handle, name, version);

	if (!found || strcmp(name, "ibv_reg_mr"))
		return found;
	real_verb = found;
	return wrapper;
}
