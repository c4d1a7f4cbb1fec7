// An emulated kernel driver is a preload: files.c takes a program's calls on the driver's device
// nodes and sysfs, and hands them to the one `driver` that it is linked with.
#pragma once
#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

// The libc function that one of ours hides. Other preloads may wrap it too.
#define NEXT(name) \
	({ \
		static __typeof__(&name) next; \
		next ?: (next = dlsym(RTLD_NEXT, #name)); \
	})

#define LOG(format, ...) \
	(getenv("EMULATOR_LOG") ? (void)fprintf(stderr, "%s emulator: " format "\n", driver.name, ##__VA_ARGS__) : (void)0)
#define DIE(format, ...) (fprintf(stderr, "%s emulator: " format "\n", driver.name, ##__VA_ARGS__), abort())

enum { PAGE = 4096 };

struct driver {
	const char *name;
	// The variable that names a folder from write_trees.py, and the paths that it stands for.
	const char *root_variable;
	const char *const *paths;
	bool (*owns)(dev_t device);
	// Returns 0 or an errno.
	int (*ioctl)(dev_t device, unsigned long request, void *argument);
	void *(*mmap)(dev_t device, void *address, size_t length, int protection, int flags, off_t offset);
};

extern const struct driver driver;

// The dma-buf that serves outside the guest: a memfd of the right length that starts with a list of
// the pieces that hold its bytes. The mocks use the same format (mocks/support/src/dmabuf.rs).
#define STAND_IN_MAGIC "stand-in"

struct stand_in_header {
	char magic[8];
	uint64_t pieces;
};

struct stand_in_piece {
	uint64_t fd, offset, length;
};
