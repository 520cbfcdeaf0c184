/* Usage: kern-tests --isa          names the tier that this program would test
 *        kern-tests --products     names the best 8-bit products that it would test
 *        kern-tests --schedules    lists the suites, and when tests/run runs each
 *        kern-tests SUITE...       runs those suites */
#include <stdio.h>

#include "cpu/features.h"
#include "support.h"

static void clean_up(void)
{
    release_guarded();
    release_observers();
    release_context_kinds();
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--isa") == 0) {
        puts(kern_cpu_isa());
        return 0;
    }
    if (argc == 2 && strcmp(argv[1], "--products") == 0) {
        const kerni_features has = kerni_cpu_features();
        puts(has & KERNI_NEON_I8MM ? "i8mm" : has & KERNI_DOT_PRODUCTS ? "dot" : "plain");
        return 0;
    }
    if (argc == 2 && strcmp(argv[1], "--schedules") == 0) {
        print_schedules();
        return 0;
    }
    return run_suites((const char *const *)argv + 1, argc - 1, NULL, clean_up);
}
