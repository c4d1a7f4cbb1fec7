// A preload that stands in for the host: its page size (MOCK_PAGE_SIZE), and the files that
// describe its kernel and devices (MOCK_HOST_ROOT).
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define MOVED(path) moved(path, (char[PATH_MAX]){ 0 })

static const char *moved(const char *path, char *room)
{
	static const char *const replaced[] = {
		"/sys/", "/boot/", "/lib/modules/", "/proc/sys/", "/proc/modules", "/proc/cmdline", "/proc/devices",
		"/proc/kallsyms", "/proc/config.gz", "/dev/infiniband", "/dev/kfd", "/dev/dri", "/dev/nvidia",
	};
	const char *root = getenv("MOCK_HOST_ROOT");

	for (size_t i = 0; root && i < sizeof replaced / sizeof *replaced; i++) {
		if (!strncmp(path, replaced[i], strlen(replaced[i]))) {
			snprintf(room, PATH_MAX, "%s%s", root, path);
			return room;
		}
	}
	return path;
}

int open64(const char *path, int flags, mode_t mode) { return REAL(open64)(MOVED(path), flags, mode); }
DIR *opendir(const char *path) { return REAL(opendir)(MOVED(path)); }
ssize_t readlink(const char *path, char *target, size_t room) { return REAL(readlink)(MOVED(path), target, room); }

long sysconf(int name)
{
	const char *page_size = getenv("MOCK_PAGE_SIZE");

	return name == _SC_PAGESIZE && page_size ? atol(page_size) : REAL(sysconf)(name);
}
