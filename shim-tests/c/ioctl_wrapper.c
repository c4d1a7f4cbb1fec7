// Another preload that wraps ioctl.
#include "common.h"

static int (*next)(int, unsigned long, void *);

__attribute__((constructor)) static void start(void) { next = dlsym(RTLD_NEXT, "ioctl"); }

int ioctl(int fd, unsigned long request, void *argument)
{
	CHECK(write(1, "wrapped\n", 8) == 8);
	return next(fd, request, argument);
}
