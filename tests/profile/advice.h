/* What the suites for the log and the advisor share. */
#ifndef TESTS_PROFILE_ADVICE_H
#define TESTS_PROFILE_ADVICE_H

#include "tests/support/support.h"

/* Creates a log of `bytes`, or a roomy one for 0, and gives it to the context. */
kern_log *start_log(kern_context *ctx, int64_t bytes);

/* Takes the log from the context, makes its report, and destroys the log. */
kern_report *report_on(kern_context *ctx, kern_log *log);

kern_log_info log_info(const kern_log *log);
kern_report_info report_info(const kern_report *report);
kern_finding finding_at(const kern_report *report, int64_t index);

int count_findings(const kern_report *report, const char *pattern);

/* The report's finding of a pattern. The test fails unless there is exactly one. */
kern_finding finding_of(const kern_report *report, const char *pattern);

/* Measures the findings with no limit of time, and checks that each one's figures agree with its verdict. */
void measure_report(kern_context *ctx, kern_report *report, int64_t bytes);

/* A kern_writer whose sink is a `char *`, at first NULL, to be freed. */
kern_status append_text(void *sink, const char *text, size_t bytes);

#define ASSERT_HAS(text, words) ck_assert_msg(strstr(text, words), "'%.1500s' lacks '%s'", text, words)

#endif
