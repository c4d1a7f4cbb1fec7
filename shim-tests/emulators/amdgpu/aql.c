// A compute queue's packets, as the HSA specification and AMD's headers lay them out.
#include "amdgpu.h"

enum packet_type { VENDOR_SPECIFIC, INVALID, KERNEL_DISPATCH, BARRIER_AND };
enum { FORMAT_BARRIER_VALUE = 2 };
enum condition { EQUAL, NOT_EQUAL, LESS, GREATER_OR_EQUAL };

struct packet {
	uint8_t type, fences, vendor_format, unused[5];
	union {
		struct {
			uint64_t sizes[3], descriptor, arguments;
		} dispatch;
		uint64_t awaited_signals[5];
		struct {
			uint64_t signal;
			int64_t value, mask;
			uint32_t condition;
		} barrier_value;
	};
	uint64_t reserved, completion_signal;
};

struct signal {
	int64_t kind, value;
	uint64_t mailbox;
	uint32_t event, reserved;
	uint64_t start_time, end_time;
};

static int64_t value_of(int gpu, uint64_t signal)
{
	return __atomic_load_n(&((struct signal *)gpu_bytes(gpu, signal))->value, __ATOMIC_ACQUIRE);
}

static bool holds(enum condition condition, int64_t value, int64_t wanted)
{
	switch (condition) {
	case EQUAL: return value == wanted;
	case NOT_EQUAL: return value != wanted;
	case LESS: return value < wanted;
	default: return value >= wanted;
	}
}

static bool is_blocked(int gpu, const struct packet *packet)
{
	if (packet->type == BARRIER_AND) {
		for (size_t index = 0; index < COUNT(packet->awaited_signals); index++)
			if (packet->awaited_signals[index] && value_of(gpu, packet->awaited_signals[index]))
				return true;
	}
	if (packet->type == VENDOR_SPECIFIC && packet->vendor_format == FORMAT_BARRIER_VALUE && packet->barrier_value.signal) {
		int64_t value = value_of(gpu, packet->barrier_value.signal) & packet->barrier_value.mask;

		return !holds(packet->barrier_value.condition, value, packet->barrier_value.value);
	}
	return false;
}

static void complete(struct signal *signal)
{
	// Its owner may free it as soon as the value drops.
	uint32_t event = signal->mailbox ? signal->event : 0;

	signal->start_time = signal->end_time = gpu_ticks();
	__atomic_sub_fetch(&signal->value, 1, __ATOMIC_RELEASE);
	set_event(event);
}

// The position counts packets.
bool step_aql(struct queue *queue, uint64_t *position)
{
	struct packet *packet = gpu_bytes(queue->gpu, queue->ring + *position * sizeof *packet % queue->ring_size);

	// The writer claims a slot first, and sets its type last.
	if (__atomic_load_n(&packet->type, __ATOMIC_ACQUIRE) == INVALID || is_blocked(queue->gpu, packet))
		return false;
	if (packet->type == KERNEL_DISPATCH)
		run_kernel(queue->gpu, packet->dispatch.descriptor, packet->dispatch.arguments);
	packet->type = INVALID;
	++*position;
	if (packet->completion_signal)
		complete(gpu_bytes(queue->gpu, packet->completion_signal));
	return true;
}
