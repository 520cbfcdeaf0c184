/** @file
 *  The advisor finds slow ways of calling kern in a log, and measures its advice. See docs/advisor.md.
 *
 *  It reads nothing that the logged calls pointed to. Calls that take a report as `const` may run at once;
 *  others need it alone. Creating and measuring a report try calls that may fail, and so may replace the text
 *  of kern_last_error() even when they succeed.
 */
#ifndef KERN_ADVISOR_H
#define KERN_ADVISOR_H

#include "log.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kern_report kern_report;

/** Looks for every pattern in the calls that the log holds now, and measures nothing. Tables' page sizes are
 *  asked of the system now, so make the report before freeing them.
 *
 *  @param report Receives the report, which may outlive the log; untouched on failure.
 */
KERN_API kern_status kern_report_create(kern_log *log, kern_report **report);

/** NULL is ignored. */
KERN_API void kern_report_destroy(kern_report *report);

typedef struct kern_measure_options {
    size_t size;
    /** For all findings together. 0 is 2. A step that has begun, such as one call, is not cut short. */
    double seconds;
    int64_t bytes; /**< The most scratch data at a time, on the device and the host together. 0 is 1 GiB. */
} kern_measure_options;

/** Times each finding on the context's device that is still unmeasured, as it is and as advised, on scratch
 *  data. So call it once for each device, with a context like the logged ones. Its calls are not logged.
 *
 *  A finding that it cannot measure gets a `reason`, and is no failure. It starts with kern_synchronize(),
 *  and if that fails it returns that status and measures nothing.
 *
 *  @param options NULL for the defaults.
 */
KERN_API kern_status kern_report_measure(kern_context *ctx, kern_report *report,
                                         const kern_measure_options *options);

typedef struct kern_report_info {
    size_t size;
    int64_t findings;
    int64_t calls, dropped; /**< As in kern_log_info. */
    double logged_seconds;  /**< The sum of the calls' times. */
    /** What the advisor could not know, as lines that each end in a newline, or "". It lasts as long as the
     *  report. */
    const char *notes;
} kern_report_info;

/** Fills in `info`, whose `size` the caller sets. */
KERN_API kern_status kern_report_describe(const kern_report *report, kern_report_info *info);

typedef enum kern_verdict {
    KERN_VERDICT_NOT_MEASURED = 0,
    KERN_VERDICT_HELPS = 1,        /**< The advice was at least 1.05 times as fast. */
    KERN_VERDICT_DOES_NOT_HELP = 2 /**< On this hardware. */
} kern_verdict;

/** One mistake, however often it was made. Its texts last until the report is measured or destroyed. */
typedef struct kern_finding {
    size_t size;
    const char *pattern;          /**< Its name in docs/advisor.md, such as "repeated_packing". */
    const char *problem, *advice; /**< In words. */
    const char *reason;           /**< Why it was not measured, or "" if it was. */
    int32_t device;               /**< The number of the CUDA device, or -1 for the CPU. */
    kern_verdict verdict;
    int64_t occurrences;
    double logged_seconds; /**< The time of the calls concerned. */

    /* These are 0 unless it was measured. */
    double seconds_as_is, seconds_as_advised; /**< Of one occurrence. */
    double speedup;                           /**< The first over the second. */
    double saved_seconds; /**< What all occurrences together would save; 0 unless the advice helps. */
} kern_finding;

/** Fills in `finding`, whose `size` the caller sets. Findings are in descending order of `saved_seconds`,
 *  and then of `logged_seconds`.
 *
 *  @param index In [0, `findings`).
 */
KERN_API kern_status kern_report_describe_finding(const kern_report *report, int64_t index,
                                                  kern_finding *finding);

typedef enum kern_report_format {
    KERN_REPORT_TEXT = 0, /**< For people. Its layout may change. */
    KERN_REPORT_JSON = 1  /**< Versioned: docs/advisor.md lists its fields. */
} kern_report_format;

/** @param sink Passed to `write`. */
KERN_API kern_status kern_report_write(const kern_report *report, kern_report_format format,
                                       kern_writer *write, void *sink);

#ifdef __cplusplus
}
#endif

#endif
