/* The options --profile and --trace, which log the calls that a command makes to kern. */
#include "../common/advice.h"
#include "commands.h"

kern_log *profile_begin(device *d, const command_line *r)
{
    if (!r->profiles && !r->trace)
        return NULL;
    const char *const others[] = {r->files[0], r->files[1], r->predictions};
    for (int i = 0; r->trace && i < 3; i++)
        if (others[i] && same_file(r->trace, others[i]))
            die("%s has another use too; writing the trace would lose it", r->trace);
    if (r->trace)
        check_output(r->trace);
    kern_log *calls;
    must(kern_log_create(NULL, &calls));
    must(kern_context_set_log(d->ctx, calls));
    return calls;
}

void profile_end(device *d, const command_line *r, kern_log *calls)
{
    must(kern_context_set_log(d->ctx, NULL));
    if (r->trace)
        save_trace(calls, r->trace);
    if (r->profiles) {
        putchar('\n');
        kern_report_destroy(print_advice(d->ctx, calls));
    }
    kern_log_destroy(calls);
}
