/* Running the patterns over a log, and reading the findings. */
#include "profile/advisor/report.h"

#include <stdlib.h>

#include "entry/arguments.h"

static const kerni_pattern *const patterns[] = {&kerni_unaligned_gemm,   &kerni_unaligned_layer,
                                                &kerni_repeated_packing, &kerni_range_then_quantize,
                                                &kerni_lookup_loop,      &kerni_small_pages,
                                                &kerni_straddling_rows,  &kerni_cache_misses,
                                                &kerni_needless_cache,   NULL};

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))
#define OUT_OF_MEMORY() KERNI_FAIL(KERN_OUT_OF_MEMORY, "could not allocate a report")

static int by_caller(const kerni_call *a, const kerni_call *b)
{
    return a->thread != b->thread ? ORDER(a->thread, b->thread) : ORDER(a->device, b->device);
}

static int by_caller_and_time(const void *left, const void *right)
{
    const kerni_call *a = *(kerni_calls)left, *b = *(kerni_calls)right;
    return by_caller(a, b) ? by_caller(a, b) : ORDER(a, b);
}

/* Totals the calls, and lists the successful ones in `report->calls`: a list for each thread and device,
 * ending in NULL. `*length` counts the NULLs too. */
static kern_status list_calls(kern_report *report, int64_t *length)
{
    kern_log_info log = {.size = sizeof log};
    KERNI_TRY(kern_log_describe(report->log, &log));
    report->info.calls = log.calls;
    report->info.dropped = log.dropped;
    if (log.dropped)
        kerni_note(report,
                   "The log was full. The findings and their savings are for the calls that it kept.");
    const kerni_call **lists = report->calls = calloc(2 * (size_t)log.calls + 1, sizeof(void *));
    if (!lists)
        return OUT_OF_MEMORY();

    /* The calls are sorted in the upper half of the memory. The lists grow from the start, and never reach a
     * sorted call that is still to be read. */
    const kerni_call **sorted = lists + log.calls + 1, *call = NULL;
    int64_t count = 0;
    for (int64_t i = 0; i < log.calls; i++) {
        call = kerni_next_call(report->log, call);
        report->info.logged_seconds += (double)call->duration * report->seconds_per_tick;
        if (call->status == KERN_OK)
            sorted[count++] = call;
        if (call->device != KERNI_CPU)
            kerni_note(report, "On a GPU a logged time is what the host took to enqueue the call.");
    }
    qsort(sorted, (size_t)count, sizeof(void *), by_caller_and_time);
    for (int64_t i = 0; i < count; i++) {
        lists[(*length)++] = sorted[i];
        if (i + 1 == count || by_caller(sorted[i], sorted[i + 1]))
            lists[(*length)++] = NULL;
    }
    return KERN_OK;
}

static int by_key(const void *left, const void *right)
{
    const kerni_match *a = left, *b = right;
    return a->key != b->key ? ORDER(a->key, b->key) : ORDER(a->calls[0], b->calls[0]);
}

/* Makes a finding of the matches of one key, which are in the order of time, unless the pattern sees no
 * problem in them. */
static kern_status add_finding(kern_report *report, const kerni_pattern *pattern, const kerni_match *matches,
                               int64_t count)
{
    kerni_finding f = {.pattern = pattern,
                       .latest = matches[count - 1].calls[0],
                       .facts = {.pattern = pattern->name, .device = matches->calls[0]->device}};
    for (const kerni_match *m = matches; m < matches + count; m++) {
        f.example = m->work > f.example.work ? *m : f.example;
        f.work += m->work;
        f.facts.occurrences += m->work > 0;
        for (int64_t i = 0; i < m->span; i++)
            f.facts.logged_seconds += (double)m->calls[i]->duration * report->seconds_per_tick;
    }
    if (f.work == 0 || !pattern->advise(&f, report))
        return KERN_OK;
    kerni_say(f.reason, pattern->prepare ? "measuring was not asked for" : "the pattern has no benchmark");

    const int64_t found = report->info.findings;
    if ((found & (found - 1)) == 0) { /* full: the capacity is a power of two */
        kerni_finding *larger = realloc(report->findings, (size_t)kerni_max(1, 2 * found) * sizeof f);
        if (!larger)
            return OUT_OF_MEMORY();
        report->findings = larger;
    }
    report->findings[report->info.findings++] = f;
    return KERN_OK;
}

/* Adds the findings of one pattern. `matches` is scratch, with room for a match for each call. */
static kern_status apply_pattern(kern_report *report, const kerni_pattern *pattern, int64_t length,
                                 kerni_match *matches)
{
    int64_t count = 0;
    for (int64_t i = 0; i < length; i++) {
        kerni_match match = {.span = 1, .work = 1, .calls = report->calls + i};
        if (match.calls[0] && pattern->match(match.calls, &match)) {
            match.key = KERNI_KEY((int64_t)match.key, match.calls[0]->device);
            matches[count++] = match;
            i += match.span - 1;
        }
    }
    qsort(matches, (size_t)count, sizeof *matches, by_key);
    for (int64_t first = 0, end = 0; first < count; first = end) {
        while (end < count && matches[end].key == matches[first].key)
            end++;
        KERNI_TRY(add_finding(report, pattern, matches + first, end - first));
    }
    return KERN_OK;
}

static kern_status apply_all_patterns(kern_report *report)
{
    int64_t length = 0;
    KERNI_TRY(list_calls(report, &length));
    kerni_match *matches = malloc(((size_t)report->info.calls + 1) * sizeof *matches);
    kern_status status = matches ? KERN_OK : OUT_OF_MEMORY();
    for (int i = 0; patterns[i] && status == KERN_OK; i++)
        status = apply_pattern(report, patterns[i], length, matches);
    free(matches);
    kerni_sort_findings(report);
    return report->pages.ran_out_of_memory ? OUT_OF_MEMORY() : status;
}

static int by_importance(const void *left, const void *right)
{
    const kern_finding *a = &((const kerni_finding *)left)->facts,
                       *b = &((const kerni_finding *)right)->facts;
    return a->saved_seconds != b->saved_seconds     ? ORDER(b->saved_seconds, a->saved_seconds)
           : a->logged_seconds != b->logged_seconds ? ORDER(b->logged_seconds, a->logged_seconds)
                                                    : strcmp(a->pattern, b->pattern);
}

void kerni_sort_findings(kern_report *report)
{
    if (report->findings)
        qsort(report->findings, (size_t)report->info.findings, sizeof *report->findings, by_importance);
}

KERNI_COLD kern_status kern_report_create(kern_log *log, kern_report **report)
{
    KERNI_REQUIRE(log && report, "%s must not be NULL", log ? "report" : "log");
    kern_report *made = calloc(1, sizeof *made);
    if (!made)
        return OUT_OF_MEMORY();
    log->owners++;
    made->log = log;
    made->seconds_per_tick = 1e-9 * kerni_nanoseconds_per_tick(log);
    const kern_status status = apply_all_patterns(made);
    if (status == KERN_OK)
        *report = made;
    else
        kern_report_destroy(made);
    return status;
}

void kern_report_destroy(kern_report *report)
{
    if (!report)
        return;
    kern_log_destroy(report->log);
    free(report->calls);
    free(report->findings);
    free(report->pages.mappings.list);
    free(report);
}

kern_status kern_report_describe(const kern_report *report, kern_report_info *info)
{
    KERNI_REQUIRE(report && info, "%s must not be NULL", report ? "info" : "report");
    kern_report_info ours = report->info;
    ours.notes = report->notes;
    return kerni_write_sized("info", &ours, sizeof ours, info);
}

kern_status kern_report_describe_finding(const kern_report *report, int64_t index, kern_finding *finding)
{
    KERNI_REQUIRE(report && finding, "%s must not be NULL", report ? "finding" : "report");
    KERNI_REQUIRE(index >= 0 && index < report->info.findings,
                  "index is %" PRId64 ", but the report has %" PRId64 " findings", index,
                  report->info.findings);
    const kerni_finding *f = &report->findings[index];
    kern_finding ours = f->facts;
    ours.problem = f->problem;
    ours.advice = f->advice;
    ours.reason = f->reason;
    return kerni_write_sized("finding", &ours, sizeof ours, finding);
}
