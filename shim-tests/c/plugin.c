// A library that makes the look-ups whose answer depends on who asks. ID tells copies apart.
#include "common.h"

int identity(void) { return ID; }
int ibv_reg_mr_lookalike(void) { return ID; }

int identity_found(void *handle, bool versioned)
{
	int (*found)(void) = versioned ? dlvsym(handle, "identity", "IBVERBS_1.1") : dlsym(handle, "identity");
	return found ? found() : 0;
}

int identity_of_sibling(void) { return CALL(int, load("libsibling.so"), "identity"); }

#ifdef OWN_VERB
int ibv_reg_mr(void) { return ID; }
#endif
