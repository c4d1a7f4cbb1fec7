// How libibverbs finds NICs. Its RDMA netlink socket becomes one between users, to which the
// answers are posted as each question is sent.
#include "uverbs.h"
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>

enum { NODE_IS_CHANNEL_ADAPTER = 1 };

struct message {
	struct nlmsghdr header;
	char attributes[256];
};

static struct message reply_to(const struct nlmsghdr *question)
{
	struct message reply = { *question };

	reply.header.nlmsg_len = NLMSG_HDRLEN;
	reply.header.nlmsg_flags = 0;
	return reply;
}

static void append(struct message *message, uint16_t type, const void *value, size_t size)
{
	struct nlattr *next = (void *)((char *)message + message->header.nlmsg_len);

	*next = (struct nlattr){ NLA_HDRLEN + size, type };
	memcpy(next + 1, value, size);
	message->header.nlmsg_len += NLA_ALIGN(next->nla_len);
}
#define APPEND(message, name, type, value) append(message, RDMA_NLDEV_##name, &(type){ value }, sizeof(type))

static void post(int fd, const struct message *message)
{
	struct sockaddr_nl itself;

	getsockname(fd, (void *)&itself, &(socklen_t){ sizeof itself });
	sendto(fd, message, message->header.nlmsg_len, 0, (void *)&itself, sizeof itself);
}

static void list_nics(int fd, const struct nlmsghdr *question)
{
	// libibverbs lists them in the reverse of this order.
	for (int index = NICS - 1; index >= 0; index--) {
		struct message reply = reply_to(question);

		if (!is_plugged_in(&nics[index]))
			continue;
		reply.header.nlmsg_flags = NLM_F_MULTI;
		APPEND(&reply, ATTR_DEV_INDEX, uint32_t, index);
		append(&reply, RDMA_NLDEV_ATTR_DEV_NAME, nics[index].name, strlen(nics[index].name) + 1);
		APPEND(&reply, ATTR_DEV_NODE_TYPE, uint8_t, NODE_IS_CHANNEL_ADAPTER);
		APPEND(&reply, ATTR_NODE_GUID, uint64_t, index + 1);
		APPEND(&reply, ATTR_PORT_INDEX, uint32_t, 1);
		post(fd, &reply);
	}
	struct message end = reply_to(question);
	end.header.nlmsg_type = NLMSG_DONE;
	post(fd, &end);
}

static void describe_device_node(int fd, const struct nlmsghdr *question)
{
	// The question's first attribute is the NIC's index.
	uint32_t index = *(const uint32_t *)((const char *)NLMSG_DATA(question) + NLA_HDRLEN);
	struct message reply = reply_to(question);
	char name[32];

	append(&reply, RDMA_NLDEV_ATTR_CHARDEV_NAME, name, sprintf(name, "uverbs%u", index) + 1);
	APPEND(&reply, ATTR_CHARDEV, uint64_t, makedev(UVERBS_MAJOR, FIRST_MINOR + index));
	APPEND(&reply, ATTR_CHARDEV_ABI, uint64_t, quirk(&nics[index], "abi") ?: 1);
	APPEND(&reply, ATTR_UVERBS_DRIVER_ID, uint32_t, nics[index].driver);
	post(fd, &reply);
}

static void describe_system(int fd, const struct nlmsghdr *question)
{
	struct message reply = reply_to(question);

	APPEND(&reply, SYS_ATTR_COPY_ON_FORK, uint8_t, !quirk(&nics[0], "no_copy_on_fork"));
	post(fd, &reply);
}

EXPORT int socket(int family, int type, int protocol)
{
	bool is_rdma = family == AF_NETLINK && protocol == NETLINK_RDMA;

	return NEXT(socket)(family, type, is_rdma ? NETLINK_USERSOCK : protocol);
}

static int option(int fd, int name)
{
	int value = 0;

	getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){ sizeof value });
	return value;
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	if (option(fd, SO_DOMAIN) != AF_NETLINK || option(fd, SO_PROTOCOL) != NETLINK_USERSOCK)
		return NEXT(sendmsg)(fd, message, flags);

	const struct nlmsghdr *question = message->msg_iov->iov_base;
	switch (RDMA_NL_GET_OP(question->nlmsg_type)) {
	case RDMA_NLDEV_CMD_GET: list_nics(fd, question); break;
	case RDMA_NLDEV_CMD_GET_CHARDEV: describe_device_node(fd, question); break;
	case RDMA_NLDEV_CMD_SYS_GET: describe_system(fd, question); break;
	default: return errno = EOPNOTSUPP, -1;
	}
	return question->nlmsg_len;
}
