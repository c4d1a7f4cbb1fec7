// KFD's events, on which the runtime's threads sleep until a queue has done some work.
#include "amdgpu.h"

// ROCr maps the page of signal slots at this offset of /dev/kfd.
#define EVENT_PAGE_OFFSET (1ull << 63)

static struct event {
	bool exists, is_signal, is_set, resets_itself;
	// One more than the number of times that it has been set.
	uint64_t age;
} events[KFD_SIGNAL_EVENT_LIMIT];

static pthread_cond_t any_was_set = PTHREAD_COND_INITIALIZER;

static struct event *find(uint32_t id)
{
	return id < COUNT(events) && events[id].exists ? &events[id] : NULL;
}

int create_event(struct kfd_ioctl_create_event_args *arguments)
{
	uint32_t id = 1;

	while (find(id))
		id++;
	if (id == COUNT(events))
		return ENOMEM;
	bool is_signal = arguments->event_type == KFD_IOC_EVENT_SIGNAL;
	events[id] = (struct event){ .exists = true, .is_signal = is_signal, .resets_itself = arguments->auto_reset, .age = 1 };
	arguments->event_id = arguments->event_slot_index = arguments->event_trigger_data = id;
	arguments->event_page_offset = is_signal ? EVENT_PAGE_OFFSET : 0;
	return 0;
}

int destroy_event(uint32_t id)
{
	if (!find(id))
		return EINVAL;
	events[id].exists = false;
	return 0;
}

int set_event(uint32_t id)
{
	if (!find(id))
		return EINVAL;
	events[id].is_set = true;
	events[id].age++;
	return pthread_cond_broadcast(&any_was_set);
}

int reset_event(uint32_t id)
{
	if (!find(id))
		return EINVAL;
	events[id].is_set = false;
	return 0;
}

// Since interface 1.14, a signal's waiter may pass the age that it last saw, in a field that
// Debian 12's header lacks. Null if this one does not.
static uint64_t *age_last_seen(struct kfd_event_data *wanted)
{
	uint64_t *age = (uint64_t *)wanted;

	return events[wanted->event_id].is_signal && *age ? age : NULL;
}

static bool is_satisfied(struct kfd_ioctl_wait_events_args *arguments)
{
	struct kfd_event_data *wanted = (void *)arguments->events_ptr;
	uint32_t fired = 0;

	for (uint32_t index = 0; index < arguments->num_events; index++) {
		struct event *event = &events[wanted[index].event_id];
		uint64_t *seen = age_last_seen(&wanted[index]);

		fired += event->is_set || (seen && *seen != event->age);
	}
	return arguments->wait_for_all ? fired == arguments->num_events : fired > 0;
}

int wait_for_events(struct kfd_ioctl_wait_events_args *arguments)
{
	struct kfd_event_data *wanted = (void *)arguments->events_ptr;
	uint64_t end = nanoseconds() + arguments->timeout * 1000000ull;
	struct timespec deadline = { end / 1000000000, end % 1000000000 };

	for (uint32_t index = 0; index < arguments->num_events; index++)
		if (!find(wanted[index].event_id))
			return EINVAL;
	arguments->wait_result = KFD_IOC_WAIT_RESULT_TIMEOUT;
	while (!is_satisfied(arguments))
		if (pthread_cond_clockwait(&any_was_set, &big_lock, CLOCK_MONOTONIC, &deadline))
			return 0;

	for (uint32_t index = 0; index < arguments->num_events; index++) {
		struct event *event = &events[wanted[index].event_id];
		uint64_t *seen = age_last_seen(&wanted[index]);

		if (seen)
			*seen = event->age;
		if (event->resets_itself)
			event->is_set = false;
	}
	arguments->wait_result = KFD_IOC_WAIT_RESULT_COMPLETE;
	return 0;
}
