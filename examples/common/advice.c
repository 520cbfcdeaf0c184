#include "advice.h"

#include "common.h"
#include "draft.h"

/* A failed write sets the stream's error flag, which the program checks before it ends or keeps the file. */
static kern_status write_to_file(void *file, const char *text, size_t bytes)
{
    fwrite(text, 1, bytes, file);
    return KERN_OK;
}

kern_report *print_advice(kern_context *ctx, kern_log *log)
{
    kern_report *report;
    must(kern_report_create(log, &report));
    must(kern_report_measure(ctx, report, NULL));
    must(kern_report_write(report, KERN_REPORT_TEXT, write_to_file, stdout));
    return report;
}

void save_trace(const kern_log *log, const char *path)
{
    FILE *file = draft_open(path);
    must(kern_log_write_trace(log, write_to_file, file));
    draft_finish(file, path);
}
