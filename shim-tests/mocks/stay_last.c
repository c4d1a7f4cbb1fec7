// Linked into each preload that stands in for the kernel. A kernel lies under every preload, so this
// one moves to the end of LD_PRELOAD when a launcher has added others after it.
#undef _GNU_SOURCE
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void move_to_end(const char *ours, const char *list)
{
	char entries[strlen(list) + 1], moved[strlen(list) + 2], *end = moved, *rest;
	int is_listed = 0;

	strcpy(entries, list);
	for (char *entry = strtok_r(entries, ": ", &rest); entry; entry = strtok_r(NULL, ": ", &rest)) {
		if (!strcmp(entry, ours))
			is_listed = 1;
		else
			end += sprintf(end, "%s:", entry);
	}
	if (is_listed) {
		strcpy(end, ours);
		setenv("LD_PRELOAD", moved, 1);
	}
}

__attribute__((visibility("default"))) int execvp(const char *program, char *const arguments[])
{
	int (*next)(const char *, char *const[]) = dlsym(RTLD_NEXT, "execvp");
	const char *list = getenv("LD_PRELOAD");
	Dl_info library;

	if (list && dladdr(move_to_end, &library))
		move_to_end(library.dli_fname, list);
	return next(program, arguments);
}
