/* Checks the calls of kern, and can tell which of them a case times. */
#include <string.h>

#include "harness.h"

static const bench_case *listed; /* while its timed function runs for --calls */

void bench_check_call(kern_status status, const char *text)
{
    if (status != KERN_OK)
        bench_die("%s", kern_last_error());
    if (listed)
        printf("%s/%s %.*s\n", listed->family, listed->name, (int)strcspn(text, "("), text);
}

void bench_list_calls(bench_case *cases, int count)
{
    kern_context *cpu = NULL;
    bench_check(kern_cpu_context_create(NULL, &cpu));
    for (bench_case *c = cases; c < cases + count; c++) {
        bench_provide_data(cpu, c);
        if (c->before)
            c->before(&c->args);
        listed = c;
        c->kern(&c->args);
        listed = NULL;
        if (c->finish)
            c->finish(&c->args);
    }
    bench_release_data(cpu);
    kern_context_destroy(cpu);
}
