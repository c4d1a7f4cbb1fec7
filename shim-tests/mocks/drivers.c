// A preload that stands in for the kernel under the mock GPU runtimes. A mock opens a device node
// here, and supplies the function that answers its requests. Those then pass through libc's ioctl,
// and so through every earlier preload, as the real runtime's do.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

// It returns 0 or an errno.
typedef int serve_request(unsigned long request, void *argument);

// A node is a memfd, known by its number and its inode, since the program may close it.
static struct node {
	atomic_int fd;
	ino_t inode;
	dev_t device;
	char path[32];
	serve_request *serve;
} nodes[64];
static atomic_uint nodes_opened;
static int (*next_ioctl)(int, unsigned long, void *);

#define MOST_NODES (sizeof nodes / sizeof *nodes)

// A later look-up would take the loader's lock and clear dlerror, which tests watch.
__attribute__((constructor)) static void find_next_ioctl(void) { next_ioctl = dlsym(RTLD_NEXT, "ioctl"); }

int mock_open_device(const char *path, unsigned major, unsigned minor, serve_request *serve)
{
	struct stat file;
	int fd = syscall(SYS_memfd_create, "device", 1 /* MFD_CLOEXEC */);

	if (fd < 0 || syscall(SYS_fstat, fd, &file))
		return -1;
	struct node *node = &nodes[nodes_opened++ % MOST_NODES];
	*node = (struct node){ -1, file.st_ino, makedev(major, minor), "", serve };
	strncpy(node->path, path, sizeof node->path - 1);
	return node->fd = fd;
}

static const struct node *node_behind(int fd)
{
	struct stat file;

	for (const struct node *node = nodes; node < nodes + MOST_NODES && node->serve; node++)
		if (node->fd == fd && !syscall(SYS_fstat, fd, &file) && file.st_ino == node->inode)
			return node;
	return NULL;
}

static int describe(const struct node *node, struct stat *file)
{
	*file = (struct stat){ .st_mode = S_IFCHR | 0666, .st_rdev = node->device, .st_ino = node->inode };
	return 0;
}

int ioctl(int fd, unsigned long request, ...)
{
	va_list rest;
	va_start(rest, request);
	void *argument = va_arg(rest, void *);
	va_end(rest);

	const struct node *node = node_behind(fd);
	if (!node)
		return next_ioctl ? next_ioctl(fd, request, argument) : syscall(SYS_ioctl, fd, request, argument);
	int errno_before = errno, error = node->serve(request, argument);
	errno = error ?: errno_before;
	return error ? -1 : 0;
}

static int describe_descriptor(int fd, struct stat *file)
{
	const struct node *node = node_behind(fd);

	return node ? describe(node, file) : syscall(SYS_fstat, fd, file);
}

static int describe_path(const char *path, struct stat *file)
{
	for (const struct node *node = nodes; node < nodes + MOST_NODES && node->serve; node++)
		if (!strcmp(node->path, path))
			return describe(node, file);
	return syscall(SYS_newfstatat, AT_FDCWD, path, file, 0);
}

int fstat(int fd, struct stat *file) { return describe_descriptor(fd, file); }
int stat(const char *path, struct stat *file) { return describe_path(path, file); }

// Builds for a glibc before 2.33 call these instead.
int __fxstat(int version, int fd, struct stat *file) { return describe_descriptor(fd, file); }
int __xstat(int version, const char *path, struct stat *file) { return describe_path(path, file); }
