// A cancellation must wait for the end of a registration: one that is pending at its start, one
// that comes while the NIC is at work, and one in a forked child.
#include "common.h"

static struct verbs verbs;
static char *device;
static int device_fd;
static uint64_t offset;
static bool finished;

static void *with_one_pending(void *address)
{
	pthread_cancel(pthread_self());
	check_registers(verbs, address);
	finished = true;
	pthread_testcancel();
	abort();
}

static void *in_the_programs_own_call(void *verb)
{
	finished = ((void *(*)())verb)(verbs.pd, offset, (size_t)PAGE, device, device_fd, RIGHTS);
	pause();
	abort();
}

static void check_is_cancelled_cleanly(void *(*work)(void *), void *argument)
{
	pthread_t thread;
	void *result;

	finished = false;
	CHECK(!pthread_create(&thread, NULL, work, argument));
	usleep(20000);
	pthread_cancel(thread);
	CHECK(!pthread_join(thread, &result) && result == PTHREAD_CANCELED && finished);
}

int main(void)
{
	void *hsa = load(HSA);

	verbs = open_verbs(VERBS);
	device = rocm_memory(hsa);
	if (fork()) {
		int status;
		CHECK(wait(&status) > 0 && status == 0);
		check_is_cancelled_cleanly(with_one_pending, device);
		CHECK(!CALL(int, hsa, "hsa_amd_portable_export_dmabuf", device, (size_t)PAGE, &device_fd, &offset));
		check_is_cancelled_cleanly(in_the_programs_own_call, dlvsym(verbs.library, "ibv_reg_dmabuf_mr", "IBVERBS_1.12"));
	} else {
		check_is_cancelled_cleanly(with_one_pending, host_memory());
	}
}
