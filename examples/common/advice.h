/* What to do with a log of kern's calls. */
#ifndef EXAMPLES_ADVICE_H
#define EXAMPLES_ADVICE_H

#include <kern/kern.h>

/* Finds slow ways of calling kern, measures the advice on the context, and prints the report that it
 * returns. */
kern_report *print_advice(kern_context *ctx, kern_log *log);

/* For Perfetto. */
void save_trace(const kern_log *log, const char *path);

#endif
