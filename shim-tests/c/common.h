// What the loader tests share. They declare little, so that they build for any target.
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), _exit(1)))
#define CALL(type, library, name, ...) ((type (*)())symbol(library, name))(__VA_ARGS__)
#define VERBS "libibverbs.so.1"
#define CUDA "libcuda.so.1"
#define HSA "libhsa-runtime64.so.1"

enum { PAGE = 4096, RIGHTS = 7, OFFSET = PAGE + 24 };

struct region {
	void *context, *pd, *address;
};
typedef struct region *reg_mr(void *pd, void *address, size_t length, int access);

// A program's own handle on one libibverbs.
struct verbs {
	void *library, *pd;
	reg_mr *reg_mr;
	int (*dereg_mr)(struct region *);
};

static inline void *load(const char *name)
{
	void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
	CHECK(library || !fputs(dlerror(), stderr));
	return library;
}

static inline void *symbol(void *library, const char *name)
{
	void *address = dlsym(library, name);
	CHECK(address);
	return address;
}

// As MORI does it.
static inline struct verbs open_verbs(const char *name)
{
	void *library = load(name);
	void *context = CALL(void *, library, "ibv_open_device", *CALL(void **, library, "ibv_get_device_list", NULL));
	struct verbs verbs = { library, CALL(void *, library, "ibv_alloc_pd", context),
			       dlvsym(library, "ibv_reg_mr", "IBVERBS_1.1"), symbol(library, "ibv_dereg_mr") };
	CHECK(verbs.reg_mr);
	return verbs;
}

static inline char *cuda_memory(void *cuda)
{
	void *context;
	char *memory;
	CHECK(!CALL(int, cuda, "cuInit", 0) && !CALL(int, cuda, "cuDevicePrimaryCtxRetain", &context, 0));
	CHECK(!CALL(int, cuda, "cuCtxSetCurrent", context) && !CALL(int, cuda, "cuMemAlloc_v2", &memory, 4L * PAGE));
	return memory + OFFSET;
}

static inline char *rocm_memory(void *hsa)
{
	const long first_gpu_pool = 0x2000;
	char *memory;
	CHECK(!CALL(int, hsa, "hsa_init") && !CALL(int, hsa, "hsa_amd_memory_pool_allocate", first_gpu_pool, 4L * PAGE, 0, &memory));
	return memory + OFFSET;
}

// Plain registration cannot succeed on mock GPU memory, so a region there was rewritten.
static inline void check_registers(struct verbs verbs, void *address)
{
	struct region *region = verbs.reg_mr(verbs.pd, address, PAGE, RIGHTS);
	CHECK(region && region->address == address);
	CHECK(!verbs.dereg_mr(region));
}

static inline void *host_memory(void)
{
	static char page[PAGE];
	return page;
}

static inline void run_threads(int count, void *(*work)(void *))
{
	pthread_t threads[count];
	for (long index = 0; index < count; index++)
		CHECK(!pthread_create(&threads[index], NULL, work, (void *)index));
	for (int index = 0; index < count; index++)
		CHECK(!pthread_join(threads[index], NULL));
}

static inline int stay_for_ever(struct dl_phdr_info *object, size_t size, void *inside)
{
	sem_post(inside);
	return pause();
}

static inline void *enter_loader(void *inside) { return (void *)(long)dl_iterate_phdr(stay_for_ever, inside); }

// Leaves a thread inside dl_iterate_phdr, as one whose callback waits for Python's lock would be.
static inline void hold_the_loaders_lock(void)
{
	static sem_t inside;
	pthread_t holder;

	CHECK(!sem_init(&inside, 0, 0) && !pthread_create(&holder, NULL, enter_loader, &inside) && !sem_wait(&inside));
}

// Returns only in a child. The parent exits as the child does.
static inline void go_on_in_a_child(void)
{
	int status;

	if (!fork())
		return (void)alarm(20);
	CHECK(wait(&status) > 0 && status == 0);
	_exit(0);
}
