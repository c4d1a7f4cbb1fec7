// Moves ROCm memory through UCX's verbs transport, and compares every byte of the pool.
//
// It uses UCT, the layer that registers memory, and connects an endpoint to itself. UCP, the layer
// above, cannot run in the guest: its wire-up times out, and it reads VRAM with the CPU.
#include <hsa/hsa_ext_amd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uct/api/uct.h>

// Both libraries return 0 for success.
#define CHECK(call) ((call) ? (fprintf(stderr, "line %d failed: %s\n", __LINE__, #call), exit(1)) : (void)0)

enum { POOL = 1 << 20, BLOCK = 64 << 10, LOCAL = 2 * BLOCK, REMOTE = 7 * BLOCK };

static uct_component_h component_named(const char *name)
{
	uct_component_h *components;
	unsigned count;

	CHECK(uct_query_components(&components, &count));
	for (unsigned index = 0; index < count; index++) {
		// A module starts its runtime when it is asked what it has.
		uct_component_attr_t attributes = { UCT_COMPONENT_ATTR_FIELD_NAME | UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT };

		CHECK(uct_component_query(components[index], &attributes));
		if (!strcmp(attributes.name, name))
			return components[index];
	}
	fprintf(stderr, "this UCX has no %s component\n", name);
	exit(1);
}

struct domain {
	uct_component_h component;
	uct_md_h md;
};

static struct domain open_domain(const char *component, const char *name)
{
	struct domain domain = { component_named(component) };
	uct_md_config_t *config;

	CHECK(uct_md_config_read(domain.component, NULL, NULL, &config));
	CHECK(uct_md_open(domain.component, name, config, &domain.md));
	return domain;
}

struct region {
	char *address;
	uct_mem_h handle;
	uct_rkey_bundle_t key;
};

static struct region register_region(struct domain nic, char *address)
{
	struct region region = { address };
	char packed[256];

	CHECK(uct_md_mem_reg(nic.md, address, 2 * BLOCK, UCT_MD_MEM_ACCESS_RMA, &region.handle));
	CHECK(uct_md_mkey_pack(nic.md, region.handle, packed));
	CHECK(uct_rkey_unpack(nic.component, packed, &region.key));
	return region;
}

static uct_ep_h connect_to_itself(uct_md_h md, uct_worker_h worker)
{
	uct_iface_params_t parameters = {
		.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
		.open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
		.mode.device = { .tl_name = "rc_verbs", .dev_name = "rxe0:1" },
	};
	uct_iface_config_t *config;
	uct_iface_h interface;
	uct_ep_h endpoint;
	char device_address[256], endpoint_address[256];

	CHECK(uct_md_iface_config_read(md, "rc_verbs", NULL, NULL, &config));
	CHECK(uct_iface_open(md, worker, &parameters, config, &interface));
	uct_iface_progress_enable(interface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
	CHECK(uct_ep_create(&(uct_ep_params_t){ .field_mask = UCT_EP_PARAM_FIELD_IFACE, .iface = interface }, &endpoint));
	CHECK(uct_iface_get_device_address(interface, (void *)device_address));
	CHECK(uct_ep_get_address(endpoint, (void *)endpoint_address));
	CHECK(uct_ep_connect_to_ep(endpoint, (void *)device_address, (void *)endpoint_address));
	return endpoint;
}

static void ignore(uct_completion_t *completion) {}

static void finish(uct_worker_h worker, ucs_status_t started, uct_completion_t *completion)
{
	CHECK(started != UCS_INPROGRESS);
	while (completion->count)
		uct_worker_progress(worker);
	CHECK(completion->status);
}

static hsa_status_t keep_pool(hsa_amd_memory_pool_t pool, void *kept)
{
	*(hsa_amd_memory_pool_t *)kept = pool;
	return HSA_STATUS_INFO_BREAK;
}

static hsa_status_t keep_first_pool(hsa_agent_t agent, void *kept)
{
	hsa_amd_agent_iterate_memory_pools(agent, keep_pool, kept);
	return HSA_STATUS_SUCCESS;
}

// UCX's ROCm module must know the memory for its own.
static char *allocate_vram(struct domain gpu)
{
	hsa_amd_memory_pool_t last_gpus_pool;
	ucs_memory_type_t type;
	void *address;

	CHECK(hsa_iterate_agents(keep_first_pool, &last_gpus_pool));
	CHECK(hsa_amd_memory_pool_allocate(last_gpus_pool, POOL, 0, &address));
	CHECK(uct_md_detect_memory_type(gpu.md, address, POOL, &type) || type != UCS_MEMORY_TYPE_ROCM);
	return address;
}

int main(void)
{
	static char expected[POOL], actual[POOL];
	struct domain gpu = open_domain("rocm_cpy", "rocm_cpy"), nic = open_domain("ib", "rxe0");
	char *pool = allocate_vram(gpu);
	ucs_async_context_t *async;
	uct_worker_h worker;

	for (size_t index = 0; index < POOL; index++)
		expected[index] = rand();
	CHECK(hsa_memory_copy(pool, expected, POOL));
	struct region local = register_region(nic, pool + LOCAL), remote = register_region(nic, pool + REMOTE);
	CHECK(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &async));
	CHECK(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker));
	uct_ep_h endpoint = connect_to_itself(nic.md, worker);

	uct_completion_t written = { ignore, 1 }, read = { ignore, 1 };
	uct_iov_t first = { local.address, BLOCK, local.handle, 0, 1 }, second = { local.address + BLOCK, BLOCK, local.handle, 0, 1 };
	finish(worker, uct_ep_put_zcopy(endpoint, &first, 1, (uintptr_t)remote.address, remote.key.rkey, &written), &written);
	finish(worker, uct_ep_get_zcopy(endpoint, &second, 1, (uintptr_t)remote.address + BLOCK, remote.key.rkey, &read), &read);
	memcpy(expected + REMOTE, expected + LOCAL, BLOCK);
	memcpy(expected + LOCAL + BLOCK, expected + REMOTE + BLOCK, BLOCK);

	CHECK(hsa_memory_copy(actual, pool, POOL));
	int differs = memcmp(actual, expected, POOL) != 0;
	printf("UCX %s: %s\n", UCT_VERNO_STRING, differs ? "DATA_MISMATCH" : "DATA_OK");
	return differs;
}
