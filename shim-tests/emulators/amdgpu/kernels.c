// No shader runs here. The runtimes' own copy and fill kernels are recognised, and done by hand.
#include "amdgpu.h"
#include <elf.h>

// A loaded code object keeps its ELF header, at the start of some page below the kernel. 0 if none.
static uint64_t code_object_around(int gpu, uint64_t descriptor)
{
	for (uint64_t page = descriptor / PAGE * PAGE; page >= start_of_mapping(gpu, descriptor); page -= PAGE)
		if (!memcmp(gpu_bytes(gpu, page), ELFMAG, SELFMAG))
			return page;
	return 0;
}

static const void *dynamic_table(const uint8_t *image, int64_t tag)
{
	const Elf64_Ehdr *header = (const void *)image;
	const Elf64_Phdr *segment = (const void *)(image + header->e_phoff);

	while (segment->p_type != PT_DYNAMIC)
		segment++;
	for (const Elf64_Dyn *entry = (const void *)(image + segment->p_vaddr); entry->d_tag; entry++)
		if (entry->d_tag == tag)
			return image + entry->d_un.d_ptr;
	DIE("a code object has no table %ld", tag);
}

static const char *name_of_symbol(const uint8_t *image, uint64_t offset)
{
	const Elf64_Sym *symbols = dynamic_table(image, DT_SYMTAB);
	const char *names = dynamic_table(image, DT_STRTAB);
	const uint32_t *hash_table = dynamic_table(image, DT_HASH), count = hash_table[1];

	for (uint32_t index = 0; index < count; index++)
		if (symbols[index].st_value == offset)
			return names + symbols[index].st_name;
	return "a kernel with no name";
}

// These are bare code, so only their arguments tell them apart. A copy lists the (source,
// destination) at which each of its phases starts, and then the ends: five pairs if it is aligned,
// else three. A fill has its start, the start of its tail, its end and its word.
static void run_rocr_kernel(int gpu, const uint64_t *arguments)
{
	uint64_t distance = arguments[1] - arguments[0];
	bool is_copy = arguments[3] - arguments[2] == distance && arguments[5] - arguments[4] == distance;

	if (is_copy) {
		uint64_t source_end = arguments[distance % sizeof(uint32_t) ? 4 : 8];

		gpu_copy(gpu, arguments[1], arguments[0], source_end - arguments[0]);
	} else {
		gpu_fill(gpu, arguments[0], arguments[2] - arguments[0], &arguments[3], sizeof(uint32_t));
	}
}

static void run_hip_kernel(int gpu, const char *name, const void *arguments)
{
	if (!strcmp(name, "__amd_rocclr_copyBuffer.kd")) {
		const struct {
			uint64_t from, to, size;
			uint32_t remainder, aligned_size;
			uint64_t aligned_end;
		} *copy = arguments;

		gpu_copy(gpu, copy->to, copy->from, copy->aligned_end - copy->to + copy->remainder);
	} else if (!strcmp(name, "__amd_rocclr_fillBufferAligned.kd")) {
		const struct {
			uint64_t to, pattern;
			uint32_t elements, element_size;
			uint64_t end;
		} *fill = arguments;

		gpu_fill(gpu, fill->to, fill->end - fill->to, gpu_bytes(gpu, fill->pattern), fill->elements * fill->element_size);
	} else {
		fprintf(stderr, "amdgpu emulator: no shader runs here, so %s did nothing\n", name);
	}
}

void run_kernel(int gpu, uint64_t descriptor, uint64_t arguments)
{
	uint64_t object = code_object_around(gpu, descriptor);

	if (object)
		run_hip_kernel(gpu, name_of_symbol(gpu_bytes(gpu, object), descriptor - object), gpu_bytes(gpu, arguments));
	else
		run_rocr_kernel(gpu, gpu_bytes(gpu, arguments));
}
