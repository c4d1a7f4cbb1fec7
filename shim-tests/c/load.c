// Loads a library, for the sake of its constructor.
#include "common.h"

int main(int count, char **arguments) { load(arguments[1]); }
