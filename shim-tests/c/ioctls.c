// Prints the result and errno of some ioctls, made from main and from a signal handler, or if built
// with -DAS_CONSTRUCTOR before the shim's own constructor. None of them may allocate.
#include "common.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>

#define VERBS_IOCTL 0xc0181b01ul

// The requests with which GPU runtimes change their mappings.
static const unsigned long GEM_VA = 0xc0286448, GEM_CLOSE = 0x40086409, KFD_ACQUIRE_VM = 0x40084b15, UVM_CREATE_RANGE = 73;

void *__libc_malloc(size_t);
static long allocations;

void *malloc(size_t size) { return allocations++, __libc_malloc(size); }

static void try(int fd, unsigned long request, void *argument)
{
	char line[64];
	long before = allocations;

	errno = EDOM;
	int result = ioctl(fd, request, argument);
	CHECK(write(1, line, sprintf(line, "%d, errno %d, %ld allocations\n", result, errno, allocations - before)) > 0);
}

static void try_all(int signal)
{
	// A verbs header that asks to destroy a region, with its one attribute.
	uint16_t request[20] = { 40, 7, 1, 1 };
	int ends[2], waiting;

	CHECK(!pipe(ends) && write(ends[1], "abc", 3) == 3);
	try(ends[0], FIONREAD, &waiting);
	CHECK(waiting == 3);
	try(ends[0], FIONREAD, NULL);
	try(-1, FIONREAD, &waiting);
	try(ends[0], VERBS_IOCTL, request);
	try(ends[0], VERBS_IOCTL, (void *)8);

	int device = open("/dev/null", O_RDWR);
	try(device, GEM_VA, (uint64_t[]){ 1, 1, PAGE, 0, PAGE });
	try(device, GEM_VA, NULL);
	try(device, GEM_CLOSE, NULL);
	try(device, KFD_ACQUIRE_VM, NULL);
	try(device, UVM_CREATE_RANGE, NULL);
}

#ifdef AS_CONSTRUCTOR
__attribute__((constructor)) static void early(void) { try_all(0); }
#else
int main(void)
{
	signal(SIGUSR1, try_all);
	raise(SIGUSR1);
	try_all(0);
}
#endif
