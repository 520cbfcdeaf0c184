/* Prints what tests/fixtures/digests.txt should hold. It uses only the public API, so any library serves.
 * The program must be linked with -ffast-math, which makes it start in a mode that flushes subnormals. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/properties/generators.h"
#include "tests/support/float_mode.h"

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

static unsigned programs_mode;

/* Only kern's calls run in the program's mode, so that the generators make their usual inputs. */
static void enter_programs_mode(void) { set_mode(programs_mode); }

static bool leave_programs_mode(const char *function, kern_status status)
{
    (void)status;
    if (get_mode() != programs_mode)
        printf("%s changed the floating-point mode\n", function);
    set_mode(USUAL);
    return false;
}

int main(void)
{
    programs_mode = get_mode();
    if (!(programs_mode & FLUSH_INPUTS))
        puts("the program does not flush subnormals");
    kern_context *ctx = NULL; /* whose threads start in the program's mode */
    if (kern_cpu_context_create(&(kern_cpu_options){.size = sizeof(kern_cpu_options), .threads = 2}, &ctx) !=
        KERN_OK)
        puts(kern_last_error());
    set_mode(USUAL);
    const run_options run = {
        .ctx = ctx, .before = enter_programs_mode, .after = leave_programs_mode, .record = record};
    for (int i = 0; generator_at(i); i++)
        for (int round = 0; round < generator_at(i)->rounds; round++)
            run_round(generator_at(i), round, run);
    kern_context_destroy(ctx);
    for (int i = 0; i < function_count; i++)
        printf("%016" PRIx64 " %s\n", digests[i], functions[i]);
    return 0;
}
