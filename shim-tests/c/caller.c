// RTLD_NEXT and RTLD_DEFAULT must be answered for the caller, not for the shim.
#include "common.h"

int main(int count, char **plugins)
{
	void *local = load(plugins[1]);
	for (int versioned = 0; versioned < 2; versioned++)
		CHECK(CALL(int, local, "identity_found", RTLD_DEFAULT, versioned) == 1);

	// The second plugin needs the third.
	void *first_of_two = load(plugins[2]);
	for (int versioned = 0; versioned < 2; versioned++)
		CHECK(CALL(int, first_of_two, "identity_found", RTLD_NEXT, versioned) == 3);
}
