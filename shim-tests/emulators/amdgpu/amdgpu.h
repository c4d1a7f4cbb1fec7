// amdgpu and KFD, as far as AMD's unmodified ROCr, libdrm and HIP need them to manage and copy memory.
// No shader runs. Every function here is called with `big_lock` held.
#pragma once
#include "../driver.h"
#include <linux/kfd_ioctl.h>
#include <pthread.h>
#include <sys/queue.h>

// These agree with write_trees.py.
enum { GPUS = 2, FIRST_GPU_ID = 1001, FIRST_RENDER_MINOR = 128, KFD_MAJOR = 235, DRM_MAJOR = 226 };

// main.c
extern pthread_mutex_t big_lock;
uint64_t nanoseconds(void);
uint64_t gpu_ticks(void);

// buffers.c: the kernel's buffer objects.

// What every process that holds a buffer sees. It lies in the page after the buffer's bytes.
struct buffer_facts {
	int gpu;
	uint32_t flags;
	uint8_t metadata[512];
};

struct buffer {
	LIST_ENTRY(buffer) link;
	int references;
	uint64_t size;
	uint8_t *bytes;
	// The next three are null and -1 for the program's own pages, which cannot be shared.
	struct buffer_facts *facts;
	int memfd;
	// Made at the first export, and kept: every export of a buffer is the same file.
	int dmabuf;
	ino_t memfd_inode, dmabuf_inode;
};

struct buffer *create_buffer(int gpu, uint64_t size, uint32_t flags);
struct buffer *wrap_user_pages(uint64_t address, uint64_t size);
struct buffer *open_buffer(pid_t holder, int memfd);
struct buffer *import_dmabuf(int fd);
int export_dmabuf(struct buffer *buffer, uint32_t *fd);
void release_buffer(struct buffer *buffer);
uint64_t free_vram(int gpu);
off_t mmap_offset_of(struct buffer *buffer);
struct buffer *buffer_at_mmap_offset(off_t offset);

// handles.c: a program's names for buffers, in KFD or on one render node.

struct handle {
	struct buffer *buffer;
	// A render node's GPU, or IN_KFD.
	int owner;
	uint64_t address;
};
enum { IN_KFD = -1 };

uint32_t add_handle(struct handle handle);
struct handle *find_handle(int owner, uint32_t number);
uint32_t number_of_handle(int owner, struct buffer *buffer);
int close_handle(struct handle *handle);

// page_tables.c: what each GPU sees at an address.

enum { ANY_GPU = -1, ANY_ADDRESS = 0 };

int map_on_gpu(int gpu, struct handle *handle, uint64_t address, uint64_t size, uint64_t offset);
void unmap_from_gpu(int gpu, struct handle *handle, uint64_t address);
void share_host_range(uint64_t address, uint64_t size);
uint64_t start_of_mapping(int gpu, uint64_t address);
void *gpu_bytes(int gpu, uint64_t address);
void gpu_copy(int gpu, uint64_t to, uint64_t from, uint64_t size);
void gpu_fill(int gpu, uint64_t to, uint64_t size, const void *pattern, uint64_t period);

// events.c
int create_event(struct kfd_ioctl_create_event_args *arguments);
int destroy_event(uint32_t id);
int set_event(uint32_t id);
int reset_event(uint32_t id);
int wait_for_events(struct kfd_ioctl_wait_events_args *arguments);

// queues.c, and one file for each kind of packet. A step runs one packet, if one is ready.

struct queue {
	LIST_ENTRY(queue) link;
	uint32_t id;
	int gpu;
	uint64_t ring, ring_size, read_pointer, write_pointer;
	bool (*step)(struct queue *queue, uint64_t *position);
};

int create_queue(struct kfd_ioctl_create_queue_args *arguments);
int destroy_queue(uint32_t id);
bool step_aql(struct queue *queue, uint64_t *position);
bool step_sdma(struct queue *queue, uint64_t *position);

// kernels.c
void run_kernel(int gpu, uint64_t descriptor, uint64_t arguments);

// kfd.c and drm.c. Argument structs grow between releases, so a request is known by its number alone.
int kfd_ioctl(unsigned number, void *arguments);
int drm_ioctl(int gpu, unsigned number, void *arguments);
