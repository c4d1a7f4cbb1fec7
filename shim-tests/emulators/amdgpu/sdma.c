// A copy engine's packets. Each is a run of 32-bit words, whose first holds the operation.
#include "amdgpu.h"

enum operation { NOP, COPY, FENCE = 5, TRAP, POLL = 8, ATOMIC = 10, FILL, TIMESTAMP = 13 };

static const uint8_t words_in[] = {
	[NOP] = 1, [COPY] = 7, [FENCE] = 4, [TRAP] = 2, [POLL] = 6, [ATOMIC] = 8, [FILL] = 5, [TIMESTAMP] = 3,
};

static uint64_t two_words(const uint32_t *low)
{
	return low[0] | (uint64_t)low[1] << 32;
}

// The position counts bytes.
bool step_sdma(struct queue *queue, uint64_t *position)
{
	int gpu = queue->gpu;
	const uint32_t *words = gpu_bytes(gpu, queue->ring + *position % queue->ring_size);
	uint8_t operation = words[0], variant = words[0] >> 8;

	switch (operation) {
	case NOP:
		*position += (words[0] >> 16 & 0x3fff) * sizeof *words;
		break;
	case COPY:
		if (variant)
			DIE("the only SDMA copy that is known is the linear one");
		gpu_copy(gpu, two_words(&words[5]), two_words(&words[3]), (words[1] & 0x3fffffff) + 1);
		break;
	case FENCE:
		__atomic_store_n((uint32_t *)gpu_bytes(gpu, two_words(&words[1])), words[3], __ATOMIC_RELEASE);
		break;
	case TRAP:
		set_event(words[1] & 0x0fffffff);
		break;
	case POLL: {
		// The other kind polls a register, to flush a cache.
		bool polls_memory = words[0] >> 31;
		uint32_t *word = polls_memory ? gpu_bytes(gpu, two_words(&words[1])) : NULL;

		if (word && (__atomic_load_n(word, __ATOMIC_ACQUIRE) & words[4]) != words[3])
			return false;
		break;
	}
	case ATOMIC:
		__atomic_add_fetch((uint64_t *)gpu_bytes(gpu, two_words(&words[1])), two_words(&words[3]), __ATOMIC_RELEASE);
		break;
	case FILL:
		gpu_fill(gpu, two_words(&words[1]), (words[4] & 0x3ffffffc) + sizeof *words, &words[3], sizeof *words);
		break;
	case TIMESTAMP:
		*(uint64_t *)gpu_bytes(gpu, two_words(&words[1])) = gpu_ticks();
		break;
	default:
		DIE("unknown SDMA packet %#x", words[0]);
	}
	*position += words_in[operation] * sizeof *words;
	return true;
}
