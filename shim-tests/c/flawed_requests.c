// Sends the kernel a registration of GPU memory, as it is ("sound") or with one flaw after another
// ("flawed"), and prints each answer, and whether the request came back changed.
#include "common.h"
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

enum { ATTRIBUTES = 3, ROUNDS = 30 };

struct request {
	struct ib_uverbs_ioctl_hdr header;
	struct ib_uverbs_attr attributes[ATTRIBUTES + 1];
};

static void send_and_print(int fd, struct request *request)
{
	struct request before = *request;

	errno = 0;
	int result = ioctl(fd, RDMA_VERBS_IOCTL, request);
	printf("result %d, errno %d, changed %d\n", result, errno, memcmp(&before, request, sizeof before) != 0);
}

static void add_attribute(struct request *request, struct ib_uverbs_attr attribute)
{
	request->attributes[request->header.num_attrs++] = attribute;
	request->header.length += sizeof attribute;
}

static void send_with_flaw(int fd, struct request request, int flaw)
{
	static const uint64_t read_only[4];
	struct ib_uverbs_attr *some = &request.attributes[rand() % ATTRIBUTES];
	uint16_t noise = rand() % 255 + 1;

	switch (flaw) {
	case 0: request.header.length ^= noise; break;
	case 1: request.header.num_attrs ^= noise; break;
	case 2: request.header.reserved1 = noise; break;
	case 3: request.header.driver_id ^= noise; break;
	case 4: some->len ^= noise; break;
	case 5: some->attr_data.reserved = noise; break;
	case 6: some->flags |= noise << 2; break;
	case 7: some->attr_id = 100 + noise; break;
	case 8: add_attribute(&request, *some); break;
	case 9: add_attribute(&request, (struct ib_uverbs_attr){ 100 + noise, 8, rand() % 2 }); break;
	case 10: add_attribute(&request, (struct ib_uverbs_attr){ UVERBS_ATTR_UHW_IN, 8, .data = noise }); break;
	case 11: request.attributes[1 + rand() % 2].data = noise; break;
	case 12: request.attributes[2].data = (uintptr_t)read_only; break;
	default: fd = rand() % 2 ? 0 : -1;
	}
	send_and_print(fd, &request);
}

int main(int count, char **arguments)
{
	struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(*ibv_get_device_list(NULL)));
	uintptr_t device = (uintptr_t)cuda_memory(load(CUDA));
	struct ib_uverbs_reg_mr command = { 0, device, PAGE, device, pd->handle, RIGHTS };
	struct ib_uverbs_reg_mr_resp answer;
	struct request sound = { { sizeof sound.header, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, .driver_id = RDMA_DRIVER_RXE } };

	add_attribute(&sound, (struct ib_uverbs_attr){ UVERBS_ATTR_WRITE_CMD, 8, UVERBS_ATTR_F_MANDATORY, .data = IB_USER_VERBS_CMD_REG_MR });
	add_attribute(&sound, (struct ib_uverbs_attr){ UVERBS_ATTR_CORE_IN, sizeof command, UVERBS_ATTR_F_MANDATORY, .data = (uintptr_t)&command });
	add_attribute(&sound, (struct ib_uverbs_attr){ UVERBS_ATTR_CORE_OUT, sizeof answer, UVERBS_ATTR_F_MANDATORY, .data = (uintptr_t)&answer });
	if (!strcmp(arguments[1], "sound"))
		return send_and_print(pd->context->cmd_fd, &sound), 0;
	for (int flaw = 0; flaw < 14 * ROUNDS; flaw++)
		send_with_flaw(pd->context->cmd_fd, sound, flaw % 14);
}
