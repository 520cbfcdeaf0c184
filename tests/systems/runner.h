/* A runner of checks for systems that may lack Check and fork(). A check ends the program if it fails. */
#ifndef TESTS_SYSTEMS_RUNNER_H
#define TESTS_SYSTEMS_RUNNER_H

#include <stdbool.h>
#include <stdlib.h>

#include "kern/kern.h"

typedef struct check {
    const char *name;
    void (*run)(void);
} check;

/* Each list ends at an entry without a name. The first holds for any build, and the second tests names that
 * only the static library shows. */
extern const check api_checks[], runtime_checks[];

_Noreturn void fail(const char *file, int line, const char *complaint);

#define REQUIRE(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define REQUIRE_OK(call) REQUIRE((call) == KERN_OK)
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* Calls `run` on `count` new threads of the host's, with their numbers, and waits for them. */
void run_on_threads(int count, void (*run)(int index));

#endif
