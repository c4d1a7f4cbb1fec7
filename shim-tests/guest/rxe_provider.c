// The user-space half of rxe_dmabuf.c: gives the rxe provider a reg_dmabuf_mr operation.
// The guest preloads it everywhere, so that it reaches a wheel's own libibverbs too.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>

enum { MORE_SLOTS_THAN_ANY_RELEASE = 256, ROOM_FOR_PRIVATE_REGION = 256 };

typedef struct ibv_mr *register_verb(struct ibv_pd *, uint64_t, size_t, uint64_t, int, int);
typedef int register_command(struct ibv_pd *, uint64_t, size_t, uint64_t, int, int, void *, void *);

static register_command *ask_kernel;

static struct ibv_mr *register_dmabuf(struct ibv_pd *pd, uint64_t offset, size_t length,
				      uint64_t iova, int fd, int access)
{
	struct ibv_mr *region = calloc(1, ROOM_FOR_PRIVATE_REGION);
	int error = region ? ask_kernel(pd, offset, length, iova, fd, access, region, NULL) : ENOMEM;

	if (!error)
		return region;
	free(region);
	errno = error;
	return NULL;
}

static void *chosen(void) { errno = EALREADY; return NULL; }
static void *passed_over(void) { errno = 0; return NULL; }

// The table's layout is private and differs between releases. Each call of the verb on a decoy
// table reveals one bit of the index that it dispatches through.
static size_t slot_of(register_verb *verb)
{
	void *table[MORE_SLOTS_THAN_ANY_RELEASE];
	struct verbs_context decoy = { .priv = (void *)table, .context.abi_compat = __VERBS_ABI_IS_EXTENDED };
	struct ibv_pd pd = { .context = &decoy.context };
	size_t slot = 0;

	for (size_t bit = 1; bit < MORE_SLOTS_THAN_ANY_RELEASE; bit *= 2) {
		for (size_t index = 0; index < MORE_SLOTS_THAN_ANY_RELEASE; index++)
			table[index] = index & bit ? chosen : passed_over;
		verb(&pd, 0, 0, 0, -1, 0);
		slot |= errno == EALREADY ? bit : 0;
	}
	return slot;
}

// Each release adds fields at the struct's start, so only its end is as our header has it. The
// field before the public context holds the size of the whole.
static struct verbs_context *as_our_header_has_it(void *theirs)
{
	size_t *word = theirs;

	while (*word != (char *)(word + 1) - (char *)theirs + sizeof(struct ibv_context))
		word++;
	return verbs_get_ctx((struct ibv_context *)(word + 1));
}

void verbs_set_ops(void *context, const void *operations)
{
	// A look-up through the caller's handle finds its own libibverbs, however that was loaded.
	Dl_info caller;
	dladdr(__builtin_return_address(0), &caller);
	void *scope = dlopen(caller.dli_fname, RTLD_NOLOAD | RTLD_LAZY);
	void (*real)(void *, const void *) = dlsym(scope, "verbs_set_ops");

	real(context, operations);
	if (strstr(caller.dli_fname, "librxe")) {
		ask_kernel = dlsym(scope, "ibv_cmd_reg_dmabuf_mr");
		((void **)as_our_header_has_it(context)->priv)[slot_of(dlsym(scope, "ibv_reg_dmabuf_mr"))] = register_dmabuf;
	}
	dlclose(scope);
}
