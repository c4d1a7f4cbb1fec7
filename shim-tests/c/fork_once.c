#include "common.h"

int main(void) { go_on_in_a_child(); }
