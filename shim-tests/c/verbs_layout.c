// Compiles only if the library looks for create_cq_ex where verbs.h puts it.
#include <infiniband/verbs.h>

_Static_assert(offsetof(struct verbs_context, context) - offsetof(struct verbs_context, create_cq_ex) ==
		       WORDS_BEFORE * sizeof(void *),
	       "create_cq_ex has moved");
