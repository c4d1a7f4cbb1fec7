// Makes one registration that fails.
#include "common.h"

int main(void)
{
	struct verbs verbs = open_verbs(VERBS);
	CHECK(!verbs.reg_mr(verbs.pd, (void *)PAGE, PAGE, RIGHTS));
}
