// A preload that stands in for the host: its page size (MOCK_PAGE_SIZE), and the files that
// describe its kernel and devices (MOCK_HOST_ROOT). It reaches libc by other names, because a
// look-up would take the loader's lock and clear dlerror, which tests watch.
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOVED(path) moved(path, (char[PATH_MAX]){ 0 })

static const char *moved(const char *path, char *room)
{
	static const char *const replaced[] = {
		"/sys/", "/boot/", "/lib/modules/", "/proc/sys/", "/proc/modules", "/proc/cmdline", "/proc/devices",
		"/proc/kallsyms", "/proc/cpuinfo", "/proc/config.gz", "/proc/net/route",
		"/dev/infiniband", "/dev/kfd", "/dev/dri", "/dev/nvidia",
	};
	const char *root = getenv("MOCK_HOST_ROOT");

	// The real ROCr does not start without this machine's CPUs and NUMA nodes.
	if (strstr(path, "/sys/devices/system/") == path)
		return path;
	for (size_t i = 0; root && i < sizeof replaced / sizeof *replaced; i++) {
		if (!strncmp(path, replaced[i], strlen(replaced[i]))) {
			snprintf(room, PATH_MAX, "%s%s", root, path);
			return room;
		}
	}
	return path;
}

long __sysconf(int name);

int open64(const char *path, int flags, ...)
{
	va_list rest;
	va_start(rest, flags);
	mode_t mode = va_arg(rest, mode_t);
	va_end(rest);
	return openat(AT_FDCWD, MOVED(path), flags, mode);
}

DIR *opendir(const char *path)
{
	int fd = openat(AT_FDCWD, MOVED(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? NULL : fdopendir(fd);
}

ssize_t readlink(const char *path, char *target, size_t room) { return readlinkat(AT_FDCWD, MOVED(path), target, room); }

long sysconf(int name)
{
	const char *page_size = getenv("MOCK_PAGE_SIZE");

	return name == _SC_PAGESIZE && page_size ? atol(page_size) : __sysconf(name);
}
