// Forks while another thread is inside dl_iterate_phdr, whose lock the child can then never take.
#include "common.h"
#include <link.h>
#include <semaphore.h>
#include <sys/wait.h>

static sem_t inside;

static int stay(struct dl_phdr_info *info, size_t size, void *unused)
{
	sem_post(&inside);
	return pause();
}

static void *hold_lock(void *unused) { return (void *)(long)dl_iterate_phdr(stay, NULL); }

int main(void)
{
	struct verbs verbs = open_verbs(VERBS);
	char *device = rocm_memory(load(HSA));
	pthread_t holder;
	int status;

	CHECK(!sem_init(&inside, 0, 0) && !pthread_create(&holder, NULL, hold_lock, NULL) && !sem_wait(&inside));
	if (!fork()) {
		alarm(20);
		check_registers(verbs, host_memory());
		check_registers(verbs, device);
		CHECK(dlvsym(verbs.library, "ibv_reg_mr", "IBVERBS_1.1") == verbs.reg_mr);
		_exit(0);
	}
	CHECK(wait(&status) > 0 && status == 0);
	_exit(0);
}
