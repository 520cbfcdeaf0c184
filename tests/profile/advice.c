#include "advice.h"

kern_log *start_log(kern_context *ctx, int64_t bytes)
{
    kern_log *log = NULL;
    ASSERT_OK(kern_log_create(&(kern_log_options){sizeof(kern_log_options), bytes ? bytes : 2 << 20}, &log));
    ASSERT_OK(kern_context_set_log(ctx, log));
    return log;
}

kern_report *report_on(kern_context *ctx, kern_log *log)
{
    kern_report *report = NULL;
    ASSERT_OK(kern_context_set_log(ctx, NULL));
    ASSERT_OK(kern_report_create(log, &report));
    kern_log_destroy(log);
    return report;
}

kern_log_info log_info(const kern_log *log)
{
    kern_log_info info = {.size = sizeof info};
    ASSERT_OK(kern_log_describe(log, &info));
    return info;
}

kern_report_info report_info(const kern_report *report)
{
    kern_report_info info = {.size = sizeof info};
    ASSERT_OK(kern_report_describe(report, &info));
    return info;
}

kern_finding finding_at(const kern_report *report, int64_t index)
{
    kern_finding finding = {.size = sizeof finding};
    ASSERT_OK(kern_report_describe_finding(report, index, &finding));
    return finding;
}

int count_findings(const kern_report *report, const char *pattern)
{
    int count = 0;
    for (int64_t i = 0; i < report_info(report).findings; i++)
        count += strcmp(finding_at(report, i).pattern, pattern) == 0;
    return count;
}

kern_finding finding_of(const kern_report *report, const char *pattern)
{
    ck_assert_msg(count_findings(report, pattern) == 1, "%d findings of %s", count_findings(report, pattern),
                  pattern);
    int64_t i = 0;
    while (strcmp(finding_at(report, i).pattern, pattern) != 0)
        i++;
    return finding_at(report, i);
}

void measure_report(kern_context *ctx, kern_report *report, int64_t bytes)
{
    const kern_measure_options options = {sizeof options, INFINITY, bytes};
    ASSERT_OK(kern_report_measure(ctx, report, &options));
    for (int64_t i = 0; i < report_info(report).findings; i++) {
        const kern_finding f = finding_at(report, i);
        const bool is_measured = f.verdict != KERN_VERDICT_NOT_MEASURED;
        ck_assert(is_measured == !*f.reason);
        ck_assert(is_measured ? f.speedup == f.seconds_as_is / f.seconds_as_advised && isfinite(f.speedup)
                              : f.speedup == 0 && f.seconds_as_is == 0 && f.seconds_as_advised == 0);
        ck_assert((f.verdict == KERN_VERDICT_HELPS) == (f.speedup >= 1.05));
        ck_assert(f.verdict == KERN_VERDICT_HELPS ? f.saved_seconds > 0 : f.saved_seconds == 0);
        ck_assert(f.device >= 0 || f.saved_seconds <= f.logged_seconds);
        ck_assert(i == 0 || f.saved_seconds <= finding_at(report, i - 1).saved_seconds);
    }
}

kern_status append_text(void *sink, const char *text, size_t bytes)
{
    char **all = sink;
    const size_t used = *all ? strlen(*all) : 0;
    *all = realloc(*all, used + bytes + 1);
    ck_assert_ptr_nonnull(*all);
    memcpy(*all + used, text, bytes);
    (*all)[used + bytes] = '\0';
    return KERN_OK;
}
