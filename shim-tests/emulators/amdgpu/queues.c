// User-mode queues. A doorbell here is plain memory, so one thread polls every queue's write pointer.
#include "amdgpu.h"

// ROCr maps the doorbells at this offset of /dev/kfd.
#define DOORBELL_OFFSET (1ull << 62)

enum { DOORBELLS = 1024, SHORTEST_NAP_US = 20, LONGEST_NAP_US = 2000 };

static LIST_HEAD(, queue) queues;

static bool drain(struct queue *queue)
{
	uint64_t *read = gpu_bytes(queue->gpu, queue->read_pointer), position = *read;
	uint64_t written = __atomic_load_n((uint64_t *)gpu_bytes(queue->gpu, queue->write_pointer), __ATOMIC_ACQUIRE);
	bool has_worked = false;

	while (position < written && queue->step(queue, &position)) {
		__atomic_store_n(read, position, __ATOMIC_RELEASE);
		has_worked = true;
	}
	return has_worked;
}

static void *poll_queues(void *unused)
{
	for (unsigned nap = SHORTEST_NAP_US;; nap = MIN(2 * nap, LONGEST_NAP_US)) {
		struct queue *queue;

		pthread_mutex_lock(&big_lock);
		LIST_FOREACH(queue, &queues, link)
			if (drain(queue))
				nap = SHORTEST_NAP_US;
		pthread_mutex_unlock(&big_lock);
		usleep(nap);
	}
	return NULL;
}

int create_queue(struct kfd_ioctl_create_queue_args *arguments)
{
	static uint32_t created;
	static pthread_t poller;
	struct queue *queue = malloc(sizeof *queue);

	*queue = (struct queue){
		.id = ++created,
		.gpu = arguments->gpu_id - FIRST_GPU_ID,
		.ring = arguments->ring_base_address,
		.ring_size = arguments->ring_size,
		.read_pointer = arguments->read_pointer_address,
		.write_pointer = arguments->write_pointer_address,
		.step = arguments->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL ? step_aql : step_sdma,
	};
	LIST_INSERT_HEAD(&queues, queue, link);
	arguments->queue_id = queue->id;
	arguments->doorbell_offset = DOORBELL_OFFSET | queue->id % DOORBELLS * sizeof(uint64_t);
	return poller ? 0 : pthread_create(&poller, NULL, poll_queues, NULL);
}

int destroy_queue(uint32_t id)
{
	struct queue *queue;

	LIST_FOREACH(queue, &queues, link) {
		if (queue->id == id) {
			LIST_REMOVE(queue, link);
			free(queue);
			return 0;
		}
	}
	return EINVAL;
}
