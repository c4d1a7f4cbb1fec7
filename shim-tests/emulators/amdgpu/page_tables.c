// Each GPU's page table. Copies go through it, so they reach what the GPU would, whatever the CPU
// has at the same address.
#include "amdgpu.h"

struct mapping {
	LIST_ENTRY(mapping) link;
	int gpu;
	// Null for shared virtual memory, which every GPU sees where the CPU does.
	struct handle *handle;
	uint64_t address, size;
	uint8_t *bytes;
};

static LIST_HEAD(mapping_list, mapping) buffer_mappings, host_ranges;

static void add(struct mapping_list *list, struct mapping contents)
{
	struct mapping *mapping = malloc(sizeof *mapping);

	*mapping = contents;
	LIST_INSERT_HEAD(list, mapping, link);
}

static struct mapping *overlapping(struct mapping_list *list, int gpu, uint64_t address, uint64_t size)
{
	struct mapping *mapping;

	LIST_FOREACH(mapping, list, link)
		if (mapping->gpu == gpu && mapping->address < address + size && address < mapping->address + mapping->size)
			break;
	return mapping;
}

int map_on_gpu(int gpu, struct handle *handle, uint64_t address, uint64_t size, uint64_t offset)
{
	if (!address || !size || (address | size | offset) % PAGE || offset + size > handle->buffer->size)
		return EINVAL;
	struct mapping *other = overlapping(&buffer_mappings, gpu, address, size);
	if (other)
		return other->handle == handle && other->address == address ? 0 : EINVAL;
	add(&buffer_mappings, (struct mapping){ {}, gpu, handle, address, size, handle->buffer->bytes + offset });
	return 0;
}

void unmap_from_gpu(int gpu, struct handle *handle, uint64_t address)
{
	for (struct mapping *mapping = LIST_FIRST(&buffer_mappings), *next; mapping; mapping = next) {
		next = LIST_NEXT(mapping, link);
		if (mapping->handle == handle && (gpu == ANY_GPU || mapping->gpu == gpu) &&
		    (address == ANY_ADDRESS || mapping->address == address)) {
			LIST_REMOVE(mapping, link);
			free(mapping);
		}
	}
}

void share_host_range(uint64_t address, uint64_t size)
{
	add(&host_ranges, (struct mapping){ {}, ANY_GPU, NULL, address, size, (uint8_t *)address });
}

static struct mapping *translate(int gpu, uint64_t address)
{
	struct mapping *mapping =
		overlapping(&buffer_mappings, gpu, address, 1) ?: overlapping(&host_ranges, ANY_GPU, address, 1);

	if (!mapping)
		DIE("GPU %d faults at %#lx", gpu, address);
	return mapping;
}

uint64_t start_of_mapping(int gpu, uint64_t address)
{
	return translate(gpu, address)->address;
}

void *gpu_bytes(int gpu, uint64_t address)
{
	struct mapping *mapping = translate(gpu, address);

	return mapping->bytes + (address - mapping->address);
}

static uint64_t left_in_mapping(int gpu, uint64_t address)
{
	struct mapping *mapping = translate(gpu, address);

	return mapping->address + mapping->size - address;
}

void gpu_copy(int gpu, uint64_t to, uint64_t from, uint64_t size)
{
	for (uint64_t done = 0, piece; done < size; done += piece) {
		piece = MIN(left_in_mapping(gpu, to + done), left_in_mapping(gpu, from + done));
		piece = MIN(piece, size - done);
		memmove(gpu_bytes(gpu, to + done), gpu_bytes(gpu, from + done), piece);
	}
}

void gpu_fill(int gpu, uint64_t to, uint64_t size, const void *pattern, uint64_t period)
{
	for (uint64_t done = 0, piece; done < size; done += piece) {
		uint8_t *bytes = gpu_bytes(gpu, to + done);

		piece = MIN(left_in_mapping(gpu, to + done), size - done);
		for (uint64_t index = 0; index < piece; index++)
			bytes[index] = ((const uint8_t *)pattern)[(done + index) % period];
	}
}
