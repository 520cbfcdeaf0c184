/* Prints what tests/fixtures/digests.txt should hold. It uses only the public API, so any library serves. */
#include <fenv.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/properties/generators.h"

enum { MOST_FUNCTIONS = 128 };

static const char *functions[MOST_FUNCTIONS];
static uint64_t digests[MOST_FUNCTIONS];
static int function_count;

static void record(const char *function, uint64_t digest)
{
    int i = 0;
    while (i < function_count && strcmp(functions[i], function) != 0)
        i++;
    if (i == MOST_FUNCTIONS)
        abort();
    if (i == function_count)
        functions[function_count++] = strdup(function);
    digests[i] = 3 * digests[i] + digest;
}

int main(void)
{
    /* Linking with -ffast-math makes a program flush subnormals, and kern follows its caller. */
    fesetenv(FE_DFL_ENV);
    for (int i = 0; generator_at(i); i++)
        for (int round = 0; round < generator_at(i)->rounds; round++)
            run_round(generator_at(i), round, (run_options){.record = record});
    for (int i = 0; i < function_count; i++)
        printf("%016" PRIx64 " %s\n", digests[i], functions[i]);
    return 0;
}
