/** @file
 *  A bounded log of calls, for a trace and for the advisor. See docs/advisor.md.
 *
 *  A log keeps each call that computes, copies or waits, failed ones too: its name, arguments, device,
 *  thread, time and status. Calls that only allocate, free, save or describe are left out, as are all on a
 *  NULL context. On CUDA a call's time is what the host took to enqueue it: logging never waits.
 *
 *  Any number of contexts, threads and devices may share a log, and it may be read meanwhile. A reader then
 *  sees the calls up to some recent point.
 */
#ifndef KERN_LOG_H
#define KERN_LOG_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kern_log kern_log;

typedef struct kern_log_options {
    size_t size;
    /** The log's memory, all taken at once, so that no call waits for a page. 0 is 64 MiB, and a call takes
     *  60 to 300 bytes. A full log keeps the calls that it has, and only counts later ones. */
    int64_t bytes;
} kern_log_options;

/** @param options NULL for the defaults.
 *  @param log     Receives an empty log; untouched on failure. */
KERN_API kern_status kern_log_create(const kern_log_options *options, kern_log **log);

/** No call may be running with the log, and a context that has it needs another, or NULL, before its next
 *  call. Reports stay valid. NULL is ignored. */
KERN_API void kern_log_destroy(kern_log *log);

/** Sends the context's later calls to `log`, or with NULL to none. It only stores the pointer.
 *
 *  @param ctx Not NULL.
 */
KERN_API kern_status kern_context_set_log(kern_context *ctx, kern_log *log);

typedef struct kern_log_info {
    size_t size;
    int64_t calls;   /**< That the log holds. */
    int64_t dropped; /**< The calls that found it full. */
} kern_log_info;

/** Fills in `info`, whose `size` the caller sets. */
KERN_API kern_status kern_log_describe(const kern_log *log, kern_log_info *info);

/** Receives the next piece of an ASCII text, which has no terminating zero. Any status but KERN_OK ends the
 *  writing, and is what the writing call returns. */
typedef kern_status kern_writer(void *sink, const char *text, size_t bytes);

/** Writes the log as JSON in Chrome's trace event format, which Perfetto opens.
 *
 *  @param sink Passed to `write`.
 */
KERN_API kern_status kern_log_write_trace(const kern_log *log, kern_writer *write, void *sink);

#ifdef __cplusplus
}
#endif

#endif
