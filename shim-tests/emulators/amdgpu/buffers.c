// Buffer objects. Each is a memfd, so that another process, a udmabuf or a mock NIC can reach its bytes.
#include "amdgpu.h"
#include <fcntl.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define VRAM_SIZE (192ull << 30)

static LIST_HEAD(, buffer) buffers;
static _Atomic uint64_t exports;

// A stand-in dma-buf, and after it the process whose descriptor it names, for an import.
struct stand_in {
	struct stand_in_header header;
	struct stand_in_piece piece;
	pid_t exporter;
};

static struct stat status_of(int fd)
{
	struct stat file = { 0 };

	fstat(fd, &file);
	return file;
}

static struct buffer *add(struct buffer contents)
{
	struct buffer *buffer = malloc(sizeof *buffer);

	*buffer = contents;
	buffer->references = 1;
	buffer->dmabuf = -1;
	LIST_INSERT_HEAD(&buffers, buffer, link);
	return buffer;
}

static struct buffer *add_memfd(int memfd)
{
	struct stat file = status_of(memfd);
	uint64_t size = file.st_size - PAGE;
	uint8_t *bytes = mmap(NULL, file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);

	if (bytes == MAP_FAILED)
		DIE("cannot map a buffer: %m");
	return add((struct buffer){
		.size = size, .bytes = bytes, .facts = (void *)(bytes + size), .memfd = memfd, .memfd_inode = file.st_ino });
}

struct buffer *create_buffer(int gpu, uint64_t size, uint32_t flags)
{
	int memfd = memfd_create("amdgpu", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (memfd < 0)
		return NULL;
	// udmabuf demands the seal.
	if (ftruncate(memfd, (size + PAGE - 1) / PAGE * PAGE + PAGE) || fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK))
		DIE("cannot size a buffer: %m");
	struct buffer *buffer = add_memfd(memfd);
	*buffer->facts = (struct buffer_facts){ gpu, flags };
	return buffer;
}

struct buffer *wrap_user_pages(uint64_t address, uint64_t size)
{
	return add((struct buffer){ .size = size, .bytes = (uint8_t *)address, .memfd = -1 });
}

struct buffer *open_buffer(pid_t holder, int memfd)
{
	char path[64];
	struct buffer *buffer;

	snprintf(path, sizeof path, "/proc/%d/fd/%d", holder, memfd);
	int ours = open(path, O_RDWR | O_CLOEXEC);
	if (ours < 0)
		return NULL;
	ino_t inode = status_of(ours).st_ino;
	LIST_FOREACH(buffer, &buffers, link) {
		if (buffer->memfd_inode == inode) {
			close(ours);
			buffer->references++;
			return buffer;
		}
	}
	return add_memfd(ours);
}

void release_buffer(struct buffer *buffer)
{
	if (--buffer->references)
		return;
	if (buffer->facts) {
		munmap(buffer->bytes, buffer->size + PAGE);
		close(buffer->memfd);
	}
	if (buffer->dmabuf >= 0)
		close(buffer->dmabuf);
	LIST_REMOVE(buffer, link);
	free(buffer);
}

uint64_t free_vram(int gpu)
{
	uint64_t left = VRAM_SIZE;
	struct buffer *buffer;

	LIST_FOREACH(buffer, &buffers, link)
		if (buffer->facts && buffer->facts->gpu == gpu && buffer->facts->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM)
			left -= buffer->size;
	return left;
}

// Any page-aligned number that no other buffer has will do.
off_t mmap_offset_of(struct buffer *buffer)
{
	return buffer->facts ? (off_t)buffer->bytes : 0;
}

struct buffer *buffer_at_mmap_offset(off_t offset)
{
	struct buffer *buffer;

	LIST_FOREACH(buffer, &buffers, link)
		if (buffer->facts && mmap_offset_of(buffer) == offset)
			break;
	return buffer;
}

static int make_udmabuf(struct buffer *buffer, const char *device_path)
{
	struct udmabuf_create request = { buffer->memfd, UDMABUF_FLAGS_CLOEXEC, 0, buffer->size };
	int device = open(device_path, O_RDWR | O_CLOEXEC);

	if (device < 0)
		return -1;
	int dmabuf = ioctl(device, UDMABUF_CREATE, &request);
	close(device);
	return dmabuf;
}

static int make_stand_in(struct buffer *buffer)
{
	struct stand_in contents = { { STAND_IN_MAGIC, 1 }, { buffer->memfd, 0, buffer->size }, getpid() };
	int dmabuf = memfd_create("dmabuf", MFD_CLOEXEC);

	if (dmabuf >= 0 && (ftruncate(dmabuf, buffer->size) || pwrite(dmabuf, &contents, sizeof contents, 0) < 0))
		DIE("cannot write a stand-in dma-buf: %m");
	return dmabuf;
}

int export_dmabuf(struct buffer *buffer, uint32_t *fd)
{
	const char *udmabuf = getenv("MOCK_UDMABUF");

	exports++;
	if (!buffer->facts)
		return EPERM;
	if (buffer->dmabuf < 0) {
		buffer->dmabuf = udmabuf ? make_udmabuf(buffer, udmabuf) : make_stand_in(buffer);
		if (buffer->dmabuf < 0)
			return errno;
		buffer->dmabuf_inode = status_of(buffer->dmabuf).st_ino;
	}
	int copy = fcntl(buffer->dmabuf, F_DUPFD_CLOEXEC, 0);
	if (copy < 0)
		return errno;
	*fd = copy;
	return 0;
}

// A udmabuf does not say where its pages came from, so only its own process can import one.
struct buffer *import_dmabuf(int fd)
{
	ino_t inode = status_of(fd).st_ino;
	struct buffer *buffer;
	struct stand_in contents;

	LIST_FOREACH(buffer, &buffers, link) {
		if (buffer->dmabuf >= 0 && buffer->dmabuf_inode == inode) {
			buffer->references++;
			return buffer;
		}
	}
	if (pread(fd, &contents, sizeof contents, 0) != sizeof contents || memcmp(&contents, STAND_IN_MAGIC, 8))
		return NULL;
	return open_buffer(contents.exporter, contents.piece.fd);
}

EXPORT uint64_t emulated_amdgpu_exports(void)
{
	return exports;
}

// The dma-buf descriptors that a real kernel would not need, for tests that look for leaks.
EXPORT uint64_t emulated_amdgpu_dmabufs(void)
{
	uint64_t count = 0;
	struct buffer *buffer;

	pthread_mutex_lock(&big_lock);
	LIST_FOREACH(buffer, &buffers, link)
		count += buffer->dmabuf >= 0;
	pthread_mutex_unlock(&big_lock);
	return count;
}
