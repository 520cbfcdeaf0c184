/* Timing findings as they are and as advised. */
#include <stdlib.h>

#include "entry/arguments.h"
#include "profile/advisor/report.h"
#include "profile/advisor/trial.h"

enum { FEWEST_SAMPLES = 3, MOST_SAMPLES = 15, SAMPLE_NANOSECONDS = 1000000, DEFAULT_BYTES = 1 << 30 };
#define DEFAULT_SECONDS 2.0
#define LEAST_SPEEDUP 1.05 /* a smaller speedup may be noise */

typedef struct benchmark {
    kerni_trial trial;
    const kerni_pattern *pattern;
    void *state;
} benchmark;

/* The nanoseconds that `runs` runs in a row take until the device has finished them, or 0 if the trial is no
 * longer live. */
static int64_t time_runs(benchmark *b, bool as_advised, int64_t runs)
{
    kerni_trial *trial = &b->trial;
    if (!kerni_is_live(trial))
        return 0;
    const int64_t start = kerni_os_nanoseconds();
    for (int64_t i = 0; i < runs && trial->status == KERN_OK; i++, trial->turn++)
        trial->status = b->pattern->run(trial, b->state, as_advised);
    if (trial->status == KERN_OK)
        trial->status = kern_synchronize(trial->ctx);
    return kerni_max(1, kerni_os_nanoseconds() - start);
}

static int ascending(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

/* The two ways take turns, so that a change in the machine's speed affects both. After `soft_deadline`,
 * FEWEST_SAMPLES are enough. Returns false if there were fewer. */
static bool time_both_ways(benchmark *b, int64_t soft_deadline, double seconds[KERNI_WAYS])
{
    for (int64_t i = 0; i <= b->trial.warm_ups; i++)
        time_runs(b, false, 1);
    time_runs(b, true, 1);
    int64_t runs = 1;
    while (time_runs(b, false, runs) < SAMPLE_NANOSECONDS && kerni_is_live(&b->trial))
        runs *= 2;

    int64_t samples[KERNI_WAYS][MOST_SAMPLES];
    int count = 0;
    for (; count < MOST_SAMPLES && (count < FEWEST_SAMPLES || kerni_os_nanoseconds() < soft_deadline);
         count++) {
        samples[KERNI_AS_IS][count] = time_runs(b, false, runs);
        samples[KERNI_AS_ADVISED][count] = time_runs(b, true, runs);
        if (!samples[KERNI_AS_ADVISED][count])
            break;
    }
    if (count < FEWEST_SAMPLES || b->trial.status != KERN_OK)
        return false;
    for (int way = 0; way < KERNI_WAYS; way++) {
        qsort(samples[way], (size_t)count, sizeof **samples, ascending);
        const int64_t median = samples[way][count / 2];
        seconds[way] = (double)median * 1e-9 / (double)runs;
    }
    return true;
}

static void judge(kerni_finding *f, const double seconds[KERNI_WAYS])
{
    kern_finding *facts = &f->facts;
    facts->seconds_as_is = seconds[KERNI_AS_IS];
    facts->seconds_as_advised = seconds[KERNI_AS_ADVISED];
    facts->speedup = seconds[KERNI_AS_IS] / seconds[KERNI_AS_ADVISED];
    facts->verdict = facts->speedup >= LEAST_SPEEDUP ? KERN_VERDICT_HELPS : KERN_VERDICT_DOES_NOT_HELP;
    f->reason[0] = '\0';
    if (facts->verdict != KERN_VERDICT_HELPS)
        return;
    /* Real data may be kinder to the caches than scratch, and calls cannot save more than they took. */
    double spent = seconds[KERNI_AS_IS] * f->work / f->example.work;
    if (facts->device == KERNI_CPU && facts->logged_seconds < spent)
        spent = facts->logged_seconds;
    facts->saved_seconds = spent * (1 - 1 / facts->speedup);
}

static void measure(kerni_finding *f, kerni_trial fresh, int64_t soft_deadline)
{
    benchmark b = {.trial = fresh, .pattern = f->pattern, .state = calloc(1, f->pattern->state_bytes)};
    if (!b.state) {
        kerni_say(f->reason, "could not allocate its benchmark");
        return;
    }
    b.trial.only_counts = true;
    f->pattern->prepare(&b.trial, f, b.state);
    if (b.trial.bytes > fresh.budget) {
        kerni_say(f->reason, "it needs %s of scratch data, and the memory budget is %s",
                  kerni_bytes_word(b.trial.bytes).letters, kerni_bytes_word(fresh.budget).letters);
    } else {
        double seconds[KERNI_WAYS];
        b.trial = fresh;
        f->pattern->prepare(&b.trial, f, memset(b.state, 0, f->pattern->state_bytes));
        if (time_both_ways(&b, soft_deadline, seconds))
            judge(f, seconds);
        else
            kerni_say(f->reason, "%s",
                      b.trial.status == KERN_OK ? "the time budget ran out" : kern_last_error());
        kerni_end_trial(&b.trial);
    }
    free(b.state);
}

static bool is_wanted(const kerni_finding *f)
{
    return f->facts.verdict == KERN_VERDICT_NOT_MEASURED && f->pattern->prepare;
}

/* The findings that took longest come first, in case the time runs out. */
static kern_status measure_all(kern_context *ctx, kern_report *report, const kern_measure_options *options)
{
    KERNI_TRY(kern_synchronize(ctx));
    const double seconds = options->seconds > 0 ? fmin(options->seconds, 1e9) : DEFAULT_SECONDS;
    const kerni_trial fresh = {.ctx = ctx,
                               .budget = options->bytes ? options->bytes : DEFAULT_BYTES,
                               .deadline = kerni_os_nanoseconds() + (int64_t)(seconds * 1e9)};
    for (int64_t i = 0, count = report->info.findings; i < count; i++) {
        kerni_finding *f = &report->findings[i];
        const int64_t now = kerni_os_nanoseconds();
        if (is_wanted(f) && f->facts.device == kerni_device_of(ctx)) {
            f->was_tried = true;
            measure(f, fresh, now + (fresh.deadline - now) / (count - i));
        } else if (is_wanted(f) && !f->was_tried) {
            kerni_say(f->reason, "it needs a context on %s", kerni_device_word(f->facts.device).letters);
        }
    }
    kerni_sort_findings(report);
    return KERN_OK;
}

KERNI_COLD kern_status kern_report_measure(kern_context *ctx, kern_report *report,
                                           const kern_measure_options *options)
{
    KERNI_REQUIRE(report, "report must not be NULL");
    kern_measure_options ours;
    KERNI_TRY(kerni_read_sized("options", options, &ours, sizeof ours));
    options = &ours;
    KERNI_REQUIRE(options->seconds >= 0, "options->seconds must be 0 or more, not %g", options->seconds);
    KERNI_REQUIRE_LENGTH(options->bytes);
    kern_log *log = kerni_log_of(ctx);
    if (log)
        KERNI_TRY(kern_context_set_log(ctx, NULL));
    const kern_status status = measure_all(ctx, report, options);
    if (log)
        KERNI_TRY(kern_context_set_log(ctx, log));
    return status;
}
