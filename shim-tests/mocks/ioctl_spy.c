// A preload that notes the requests with which a GPU runtime changes its mappings, so that a test
// can hold a mock to what the real runtime sends.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { UVM_MAP = 33, UVM_FREE = 34, UVM_UNMAP = 66, UVM_CREATE_RANGE = 73, GEM_VA = 'd' << 8 | 0x48 };

static _Thread_local char notes[1 << 16];
static _Thread_local size_t length;

static void note(const char *what, uint64_t address, uint64_t size)
{
	if (length + 64 < sizeof notes)
		length += sprintf(notes + length, "%s %lu %lu\n", what, address, size);
}

int ioctl(int fd, unsigned long request, uint64_t *words)
{
	static int (*next)(int, unsigned long, void *);

	if ((request & 0xffff) == GEM_VA)
		note((uint32_t)words[1] == 1 ? "map" : "unmap", words[2], words[4]);
	else if (request == UVM_CREATE_RANGE)
		note("create", words[0], words[1]);
	else if (request == UVM_MAP || request == UVM_UNMAP)
		note(request == UVM_MAP ? "map" : "unmap", words[0], words[1]);
	else if (request == UVM_FREE)
		// From driver 590 this request has no length.
		note("free", words[0], 0);
	if (!next)
		next = dlsym(RTLD_NEXT, "ioctl");
	return next(fd, request, words);
}

// Returns a line for each request that this thread has sent since the last call.
const char *spied_requests(void)
{
	notes[length] = 0;
	length = 0;
	return notes;
}
