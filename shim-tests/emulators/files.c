// The libc functions through which a program meets a driver.
//
// The driver's paths are redirected into a folder. A device node there is a plain file with the
// sticky bit, whose length is its device number. So a descriptor says what it is by itself, and
// dup, close and fork need no wrapper.
#include "driver.h"
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define MOVED(path) moved(path, (char[PATH_MAX]){ 0 })
#define ALSO_NAMED_64(name) __asm__(".globl " #name "64\n.set " #name "64, " #name)

static const char *moved(const char *path, char *room)
{
	for (const char *const *prefix = driver.paths; *prefix; prefix++) {
		if (strncmp(path, *prefix, strlen(*prefix)))
			continue;
		const char *root = getenv(driver.root_variable);
		if (!root)
			DIE("%s is not set", driver.root_variable);
		snprintf(room, PATH_MAX, "%s%s", root, path);
		return room;
	}
	return path;
}

static bool is_our_node(const struct stat *file)
{
	return S_ISREG(file->st_mode) && file->st_mode & S_ISVTX && driver.owns(file->st_size);
}

// 0 if the descriptor is not one of the driver's nodes.
static dev_t device_behind(int fd)
{
	int errno_before = errno;
	struct stat file;
	bool is_ours = !syscall(SYS_fstat, fd, &file) && is_our_node(&file);

	errno = errno_before;
	return is_ours ? file.st_size : 0;
}

// libdrm and libibverbs both insist on a character device with the right numbers.
static int show_as_device(int status, struct stat *file)
{
	if (!status && is_our_node(file)) {
		file->st_rdev = file->st_size;
		file->st_mode = S_IFCHR | 0666;
	}
	return status;
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
	va_list rest;
	va_start(rest, request);
	void *argument = va_arg(rest, void *);
	va_end(rest);

	dev_t device = device_behind(fd);
	if (!device)
		return NEXT(ioctl)(fd, request, argument);
	int errno_before = errno, error = driver.ioctl(device, request, argument);
	errno = error ?: errno_before;
	return error ? -1 : 0;
}

EXPORT void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	// Allocators ask for these while dlsym is running. ROCr 6.3 backs a VMM reservation with as much
	// host memory, which a GPU node has and this machine may not.
	if (flags & MAP_ANONYMOUS)
		return (void *)syscall(SYS_mmap, address, length, protection, flags | MAP_NORESERVE, fd, offset);

	dev_t device = device_behind(fd);
	if (device)
		return driver.mmap(device, address, length, protection, flags, offset);
	return NEXT(mmap)(address, length, protection, flags, fd, offset);
}

#define WRAP_OPEN(name) \
	EXPORT int name(const char *path, int flags, ...) \
	{ \
		va_list rest; \
		va_start(rest, flags); \
		mode_t mode = va_arg(rest, mode_t); \
		va_end(rest); \
		return NEXT(name)(MOVED(path), flags, mode); \
	}
WRAP_OPEN(open)
WRAP_OPEN(open64)

EXPORT FILE *fopen(const char *path, const char *mode) { return NEXT(fopen)(MOVED(path), mode); }
EXPORT DIR *opendir(const char *path) { return NEXT(opendir)(MOVED(path)); }
EXPORT int access(const char *path, int mode) { return NEXT(access)(MOVED(path), mode); }
EXPORT ssize_t readlink(const char *path, char *target, size_t room) { return NEXT(readlink)(MOVED(path), target, room); }
EXPORT int stat(const char *path, struct stat *file) { return show_as_device(NEXT(stat)(MOVED(path), file), file); }
EXPORT int fstat(int fd, struct stat *file) { return show_as_device(NEXT(fstat)(fd, file), file); }

// Builds for a glibc before 2.33, such as conda-forge's and the wheels', call these instead.
EXPORT int __xstat(int version, const char *path, struct stat *file) { return stat(path, file); }
EXPORT int __fxstat(int version, int fd, struct stat *file) { return fstat(fd, file); }

ALSO_NAMED_64(fopen);
ALSO_NAMED_64(mmap);
ALSO_NAMED_64(stat);
ALSO_NAMED_64(fstat);
ALSO_NAMED_64(__xstat);
ALSO_NAMED_64(__fxstat);
