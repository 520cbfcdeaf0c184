/* Makes mistakes, prints the advisor's report, takes its advice, and compares the gains with its
 * predictions. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../common/advice.h"
#include "../common/draft.h"
#include "mistakes.h"

static const char usage[] =
    "Usage: advise [STEPS [TRACE.json]]   STEPS is from 3 to 500, and 500 by default\n";

static double time_steps(kern_context *ctx, const mistake *m, int steps, bool as_advised)
{
    const double start = seconds();
    for (int step = 0; step < steps; step++)
        m->run_step(ctx, step, as_advised);
    return seconds() - start;
}

/* The pattern's first finding, which saves the most. Its verdict is "not measured" if the pattern found
 * nothing. */
static kern_finding finding_of(const kern_report *report, const char *pattern)
{
    kern_finding f = {.size = sizeof f};
    for (int64_t i = 0; kern_report_describe_finding(report, i, &f) == KERN_OK; i++)
        if (strcmp(f.pattern, pattern) == 0)
            return f;
    return (kern_finding){.verdict = KERN_VERDICT_NOT_MEASURED};
}

/* Times each mistake with and without the advice, as the best of a few rounds. Logging is off, so that the
 * gain is the advice's alone. */
static void compare(kern_context *ctx, const kern_report *report, int steps)
{
    enum { ROUNDS = 3 };
    printf("\nWith the advice taken:\n%-20s %20s %20s\n", "", "predicted", "real");
    for (const mistake *m = mistakes; m < mistakes + MISTAKE_COUNT; m++) {
        const kern_finding f = finding_of(report, m->pattern);
        double before = INFINITY, after = INFINITY;
        for (int round = 0; round < ROUNDS; round++) {
            before = fmin(before, time_steps(ctx, m, steps, false));
            after = fmin(after, time_steps(ctx, m, steps, true));
        }
        printf("%-20s ", m->pattern);
        if (f.verdict == KERN_VERDICT_NOT_MEASURED)
            printf("%20s", "nothing");
        else
            printf("%7.2fx %8.2f ms", f.speedup, 1e3 * f.saved_seconds);
        printf(" %7.2fx %8.2f ms\n", before / after, 1e3 * (before - after));
    }
}

int main(int argc, char **argv)
{
    char *end = "";
    const long steps = argc > 1 ? strtol(argv[1], &end, 10) : MAX_STEPS;
    if (argc > 3 || *end || steps < 3 || steps > MAX_STEPS) {
        fputs(usage, stderr);
        return 2;
    }
    if (argc > 2)
        check_output(argv[2]);
    kern_context *ctx;
    must(kern_cpu_context_create(&(kern_cpu_options){.size = sizeof(kern_cpu_options), .threads = 1}, &ctx));
    make_data(ctx);

    kern_log *log;
    must(kern_log_create(NULL, &log));
    must(kern_context_set_log(ctx, log));
    for (const mistake *m = mistakes; m < mistakes + MISTAKE_COUNT; m++)
        time_steps(ctx, m, (int)steps, false);
    must(kern_context_set_log(ctx, NULL));
    if (argc > 2)
        save_trace(log, argv[2]);

    kern_report *report = print_advice(ctx, log);
    compare(ctx, report, (int)steps);

    kern_report_destroy(report);
    kern_log_destroy(log);
    free_data(ctx);
    kern_context_destroy(ctx);
    if (fflush(stdout) != 0 || ferror(stdout))
        die("cannot write to standard output: %s", strerror(errno));
    return EXIT_SUCCESS;
}
