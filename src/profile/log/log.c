/* Creating a log, and reading it. */
#include "profile/log/log.h"

#include "entry/arguments.h"

enum { DEFAULT_BYTES = 64 << 20, SMALLEST_PAGE = 4096 };

/* The best of a few tries, since the thread may be interrupted between the two clocks. */
static kerni_instant read_both_clocks(void)
{
    kerni_instant best = {0};
    for (int64_t tries = 3, least = INT64_MAX; tries > 0; tries--) {
        const int64_t before = kerni_os_nanoseconds(), ticks = kerni_ticks(),
                      gap = kerni_os_nanoseconds() - before;
        if (gap < least)
            best = (kerni_instant){.nanoseconds = before + gap / 2, .ticks = ticks};
        least = kerni_min(least, gap);
    }
    return best;
}

double kerni_nanoseconds_per_tick(const kern_log *log)
{
    const kerni_instant now = read_both_clocks();
    return (double)(now.nanoseconds - log->created.nanoseconds) /
           (double)kerni_max(1, now.ticks - log->created.ticks);
}

KERNI_COLD kern_status kern_log_create(const kern_log_options *options, kern_log **log)
{
    kern_log_options ours;
    KERNI_TRY(kerni_read_sized("options", options, &ours, sizeof ours));
    options = &ours;
    KERNI_REQUIRE_LENGTH(options->bytes);
    KERNI_REQUIRE(log, "log must not be NULL");
    const int64_t capacity = options->bytes ? options->bytes : DEFAULT_BYTES;
    const size_t bytes = sizeof(kern_log) + (size_t)capacity;
    kern_log *made = kerni_os_map_pages(bytes);
    if (!made)
        return KERNI_FAIL(KERN_OUT_OF_MEMORY, "could not allocate a log of %" PRId64 " bytes", capacity);
    kerni_os_prefer_huge_pages(made, bytes);
    /* Touch every page now, since page faults would cost more than writing the records. */
    for (size_t at = 0; at < bytes; at += SMALLEST_PAGE)
        ((volatile char *)made)[at] = 0;
    made->recorder = kerni_log_recorder;
    made->created = read_both_clocks();
    made->capacity = capacity;
    made->owners = 1;
    *log = made;
    return KERN_OK;
}

void kern_log_destroy(kern_log *log)
{
    if (log && --log->owners == 0)
        kerni_os_unmap_pages(log, sizeof *log + (size_t)log->capacity);
}

kern_status kern_context_set_log(kern_context *ctx, kern_log *log)
{
    KERNI_REQUIRE(ctx, "ctx must not be NULL: only a context that was created can have a log");
    ctx->log = (kerni_recorder *)log;
    return KERN_OK;
}

kern_status kern_log_describe(const kern_log *log, kern_log_info *info)
{
    KERNI_REQUIRE(log && info, "%s must not be NULL", log ? "info" : "log");
    kern_log_info ours = {.dropped = log->dropped};
    for (const kerni_call *call = NULL; (call = kerni_next_call(log, call));)
        ours.calls++;
    return kerni_write_sized("info", &ours, sizeof ours, info);
}

const kerni_call *kerni_next_call(const kern_log *log, const kerni_call *call)
{
    const char *next = call ? (const char *)call + call->bytes : log->records;
    call = (const kerni_call *)next;
    return log->records + log->capacity - next >= (ptrdiff_t)sizeof *call && call->bytes ? call : NULL;
}

bool kerni_is_call(const kerni_call *call, const char *name)
{
    return strcmp(call->signature->name, name) == 0;
}

kerni_value kerni_argument(const kerni_call *call, const char *name)
{
    const char *names = call->signature->arguments;
    kerni_skip_name(&names); /* the context */
    for (int i = 0; *names; i++) {
        const char *next = names;
        const size_t length = kerni_skip_name(&names);
        if (strncmp(next, name, length) == 0 && !name[length])
            return call->arguments[i];
    }
    return (kerni_value){0};
}
