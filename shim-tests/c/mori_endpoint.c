// Has a released MORI wheel's own mlx5 code make one endpoint whose queues are in GPU memory, as its
// SHMEM and EP do. Usage: mori_endpoint LIBRARY, built with -DHAS_INLINE_SIZE for 1.2.2 and later.
#include "common.h"

// MORI's C++ methods, by their mangled names.
#define CONSTRUCT_CONTEXT "_ZN4mori11application11RdmaContextC1ENS0_15RdmaBackendTypeE"
#define LIST_DEVICES "_ZNK4mori11application11RdmaContext17GetRdmaDeviceListEv"
#define OPEN_DEVICE "_ZN4mori11application10Mlx5Device23CreateRdmaDeviceContextEv"
#define CREATE_ENDPOINT "_ZN4mori11application17Mlx5DeviceContext18CreateRdmaEndpointERKNS0_18RdmaEndpointConfigE"

enum { DIRECT_VERBS = 1 };

// RdmaEndpointConfig
struct config {
	int32_t port, gid_index, messages, receives, completions, entries_in_message;
#ifdef HAS_INLINE_SIZE
	int32_t inline_size;
#endif
	int32_t alignment;
	bool is_on_gpu, has_channel, has_shared_receives;
	int32_t atomic_slots;
};

int main(int count, char **arguments)
{
	static uint64_t context[512], endpoint[1 << 20];
	struct config config = {
		.port = 1, .gid_index = -1, .messages = 128, .completions = 128, .entries_in_message = 1,
		.alignment = PAGE, .is_on_gpu = true, .atomic_slots = 512,
	};
	void *mori = dlopen(arguments[1], RTLD_LAZY);

	CHECK(mori || !fputs(dlerror(), stderr));
	CALL(void, mori, CONSTRUCT_CONTEXT, context, DIRECT_VERBS);
	// A std::vector starts with a pointer to its first element.
	void *first_device = **CALL(void ***, mori, LIST_DEVICES, context);
	CALL(void, mori, CREATE_ENDPOINT, endpoint, CALL(void *, mori, OPEN_DEVICE, first_device), &config);
	puts("made an endpoint");
}
