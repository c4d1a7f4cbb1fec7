// A plugin must still find its sibling through its own $ORIGIN.
#include "common.h"

int main(int count, char **arguments)
{
	CHECK(CALL(int, load(arguments[1]), "identity_of_sibling") == 2);
}
