/* Printing the advisor's report on a log of kern's calls, and saving the log as a trace. */
#ifndef EXAMPLES_ADVICE_H
#define EXAMPLES_ADVICE_H

#include <kern/kern.h>

/* Finds slow ways of calling kern, measures the advice on the context, and prints the report. The caller
 * destroys the report. */
kern_report *print_advice(kern_context *ctx, kern_log *log);

/* Saves the log as a trace that Perfetto opens. */
void save_trace(const kern_log *log, const char *path);

#endif
