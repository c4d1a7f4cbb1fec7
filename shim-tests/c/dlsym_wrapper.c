// Another preload that hooks dlsym and finds the real one through dlvsym, as GPU-sharing layers do.
#include "common.h"

void *dlsym(void *handle, const char *name)
{
	static const char *const versions[] = { "GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5" };
	static void *(*real)(void *, const char *);

	for (int index = 0; !real; index++)
		real = dlvsym(RTLD_NEXT, "dlsym", versions[index]);
	if (!strcmp(name, "cuInit"))
		puts("wrapped");
	return real(handle, name);
}
