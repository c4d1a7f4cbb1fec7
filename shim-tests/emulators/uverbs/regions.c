// The memory that the NICs have been given, and how a test sees it as they would.
#include "uverbs.h"
#include <pthread.h>
#include <sys/queue.h>
#include <sys/stat.h>

struct region {
	LIST_ENTRY(region) link;
	uint32_t key;
	struct region_facts facts;
	struct stand_in_piece pieces[];
};

static LIST_HEAD(, region) regions;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int check_pages(const struct nic *nic, struct region_facts facts)
{
	// On-demand paging pins nothing, so it does not notice what is not there.
	if (facts.access & IB_UVERBS_ACCESS_ON_DEMAND || is_readable(facts.start, facts.length))
		return 0;
	return quirk(nic, "plain_errno") ?: EFAULT;
}

static int check_dmabuf(const struct nic *nic, struct region_facts facts, int dmabuf, struct stand_in_header *header)
{
	struct stat file;

	if (fstat(dmabuf, &file))
		return EBADF;
	if (pread(dmabuf, header, sizeof *header, 0) != sizeof *header || memcmp(header->magic, STAND_IN_MAGIC, 8))
		return EINVAL;
	if (!facts.length || facts.start + facts.length > (uint64_t)file.st_size)
		return EINVAL;
	return quirk(nic, "attach_errno");
}

static int check(const struct nic *nic, struct region_facts facts, int dmabuf, struct stand_in_header *header)
{
	bool others_write = facts.access & (IB_UVERBS_ACCESS_REMOTE_WRITE | IB_UVERBS_ACCESS_REMOTE_ATOMIC);

	if (others_write && !(facts.access & IB_UVERBS_ACCESS_LOCAL_WRITE))
		return EINVAL;
	if (facts.start + facts.length < facts.start || facts.length > (quirk(nic, "max_mr_size") ?: UINT64_MAX))
		return EINVAL;
	if (facts.is_dmabuf)
		return check_dmabuf(nic, facts, dmabuf, header);
	return facts.length ? check_pages(nic, facts) : EINVAL;
}

int add_region(const struct nic *nic, struct region_facts facts, int dmabuf, uint32_t *key)
{
	struct stand_in_header header = { .pieces = 0 };
	int error = check(nic, facts, dmabuf, &header);

	LOG("%s: %s of %lu bytes at %s %#lx: %s", nic->name, facts.page_sizes ? "umem" : "region", facts.length,
	    facts.is_dmabuf ? "dma-buf offset" : "address", facts.start, strerror(error));
	if (error)
		return error;

	size_t list_size = header.pieces * sizeof(struct stand_in_piece);
	struct region *region = malloc(sizeof *region + list_size);
	*region = (struct region){ .key = *key = new_number(), .facts = facts };
	if (list_size && pread(dmabuf, region->pieces, list_size, sizeof header) < 0)
		DIE("cannot read a stand-in dma-buf: %m");
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&regions, region, link);
	pthread_mutex_unlock(&lock);
	return 0;
}

static struct region *find(uint32_t key)
{
	struct region *region;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(region, &regions, link)
		if (region->key == key)
			break;
	pthread_mutex_unlock(&lock);
	return region;
}

int remove_region(uint32_t key)
{
	struct region *region = find(key);

	if (!region)
		return ENOENT;
	pthread_mutex_lock(&lock);
	LIST_REMOVE(region, link);
	pthread_mutex_unlock(&lock);
	free(region);
	return 0;
}

static struct region *known_to_a_test(uint32_t key)
{
	return find(key) ?: (DIE("no region has the key %u", key), NULL);
}

// The key is a region's lkey or a umem's id.
EXPORT struct region_facts emulated_region(uint32_t key)
{
	return known_to_a_test(key)->facts;
}

// The byte that the NIC would reach at this distance from the region's start.
EXPORT uint8_t emulated_byte(uint32_t key, uint64_t distance)
{
	struct region *region = known_to_a_test(key);
	struct stand_in_piece *piece = region->pieces;
	uint64_t place = region->facts.start + distance;
	uint8_t byte;

	if (distance >= region->facts.length)
		DIE("byte %lu is outside the region", distance);
	if (!region->facts.is_dmabuf)
		return *(uint8_t *)place;
	for (; place >= piece->length; piece++)
		place -= piece->length;
	if (pread(piece->fd, &byte, 1, piece->offset + place) != 1)
		DIE("cannot read through a dma-buf: %m");
	return byte;
}
