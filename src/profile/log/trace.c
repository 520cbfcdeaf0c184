/* A log as Chrome's trace events: a complete event for each call, with its arguments by their names. */
#include "formulas/row_format.h"
#include "profile/log/log.h"
#include "profile/log/text.h"
#include "runtime/status.h"

/* A field of a logged struct that the trace shows. */
typedef struct field {
    char name[16];
    uint8_t owner, kind; /* the kerni_argument_kind of the struct, and of the field */
    uint8_t offset, bytes;
} field;

/* clang-format off */
#define FIELD(owner, type, name, kind) \
    {#name, KERNI_IS_##owner, KERNI_IS_##kind, offsetof(type, name), sizeof((type *)0)->name}
/* clang-format on */

static const field fields[] = {
    FIELD(ROWS, kern_rows, format, FORMAT),
    FIELD(ROWS, kern_rows, data, ADDRESS),
    FIELD(ROWS, kern_rows, count, INTEGER),
    FIELD(ROWS, kern_rows, dim, INTEGER),
    FIELD(ROWS, kern_rows, stride_bytes, INTEGER),
    FIELD(BAGS, kern_bags, batch, INTEGER),
    FIELD(BAGS, kern_bags, features, INTEGER),
    FIELD(BAGS, kern_bags, indices, ADDRESS),
    FIELD(BAGS, kern_bags, index_count, INTEGER),
    FIELD(BAGS, kern_bags, offsets, ADDRESS),
    FIELD(BAGS, kern_bags, sample_weights, ADDRESS),
    FIELD(BAGS, kern_bags, index_type, TYPE),
    FIELD(BAGS, kern_bags, pooling, ENUM),
    FIELD(BAGS, kern_bags, ticket, INTEGER),
    FIELD(BAGS, kern_bags, feature_batches, ADDRESS),
    FIELD(JAGGED, kern_jagged, features, INTEGER),
    FIELD(JAGGED, kern_jagged, batch, INTEGER),
    FIELD(JAGGED, kern_jagged, bounds, ADDRESS),
    FIELD(JAGGED, kern_jagged, values, ADDRESS),
    FIELD(JAGGED, kern_jagged, count, INTEGER),
    FIELD(JAGGED, kern_jagged, dim, INTEGER),
    FIELD(JAGGED, kern_jagged, type, TYPE),
    FIELD(QPARAMS, kern_qparams, scale, REAL),
    FIELD(QPARAMS, kern_qparams, zero_point, INTEGER),
    FIELD(CHANNEL_QPARAMS, kern_channel_qparams, scales, ADDRESS),
    FIELD(CHANNEL_QPARAMS, kern_channel_qparams, zero_points, ADDRESS),
    FIELD(WEIGHTS, kerni_logged_weights, outputs, INTEGER),
    FIELD(WEIGHTS, kerni_logged_weights, inputs, INTEGER),
    FIELD(WEIGHTS, kerni_logged_weights, packed_type, TYPE),
    FIELD(WEIGHTS_OPTIONS, kern_weights_options, layout, ENUM),
    FIELD(WEIGHTS_OPTIONS, kern_weights_options, packed_type, TYPE),
    FIELD(CACHE, kerni_logged_cache, slots, INTEGER),
    FIELD(CACHE, kerni_logged_cache, hits, INTEGER),
    FIELD(CACHE, kerni_logged_cache, misses, INTEGER),
};

/* Only this many of a call's tables are shown, so that a trace is not mostly lists of tables. */
enum { MOST_TABLES = 4 };

static kerni_value read_field(const field *f, const void *owner)
{
    const char *at = (const char *)owner + f->offset;
    if (f->kind == KERNI_IS_REAL)
        return (kerni_value){.real = kerni_float_at(KERN_F32, at, 0)};
    return (kerni_value){.integer = kerni_index_at(f->bytes == 4 ? KERN_I32 : KERN_I64, at, 0)};
}

static void print_plain(kerni_text *text, kerni_argument_kind kind, kerni_value value)
{
    if (kind == KERNI_IS_REAL)
        kerni_print(text, "%s", kerni_real_word(value.real, 9).letters);
    else if (kind == KERNI_IS_TYPE &&
             (kerni_is_dtype((kern_dtype)value.integer) || kerni_is_fp8((kern_dtype)value.integer)))
        kerni_print(text, "\"%s\"", kerni_dtype_name((kern_dtype)value.integer));
    else if (kind == KERNI_IS_FORMAT)
        kerni_print(text, "\"%s\"", kerni_traits((kern_row_format)value.integer)->name);
    else if (kind >= KERNI_IS_ADDRESS)
        kerni_print(text, value.address ? "\"0x%" PRIxPTR "\"" : "null", (uintptr_t)value.address);
    else
        kerni_print(text, "%" PRId64, value.integer);
}

static void print_struct(kerni_text *text, kerni_argument_kind kind, const void *copy)
{
    char separator = '{';
    for (const field *f = fields; f < fields + KERNI_COUNT(fields); f++) {
        if (f->owner != kind)
            continue;
        kerni_print(text, "%c\"%s\":", separator, f->name);
        print_plain(text, f->kind, read_field(f, copy));
        separator = ',';
    }
    kerni_print(text, "}");
}

static void print_argument(kerni_text *text, kerni_argument_kind kind, kerni_value value)
{
    if (kind < KERNI_IS_ROWS || !value.address) {
        print_plain(text, kind, value);
    } else if (!kerni_lists_tables(kind)) {
        print_struct(text, kind, value.address);
    } else {
        const kerni_logged_tables *list = value.address;
        for (int64_t t = 0; t < kerni_min(list->count, MOST_TABLES); t++) {
            kerni_print(text, t ? "," : "[");
            print_struct(text, KERNI_IS_ROWS, &list->tables[t].rows);
        }
        kerni_print(text, "]");
    }
}

static void print_call(kerni_text *text, const kerni_call *call, int process, double tick_ns)
{
    static const char statuses[][20] = {[KERN_OK] = "ok",
                                        [KERN_INVALID_ARGUMENT] = "invalid_argument",
                                        [KERN_OUT_OF_RANGE] = "out_of_range",
                                        [KERN_UNSUPPORTED] = "unsupported",
                                        [KERN_OUT_OF_MEMORY] = "out_of_memory",
                                        [KERN_DEVICE_ERROR] = "device_error"};
    const kerni_signature *signature = call->signature;
    const int64_t start = (int64_t)(tick_ns * (double)call->start),
                  duration = (int64_t)(tick_ns * (double)(call->start + call->duration)) - start;
    const kerni_word device = kerni_device_word(call->device);
    kerni_print(text,
                ",\n{\"name\":\"%s\",\"cat\":\"%s\",\"ph\":\"X\",\"pid\":%d,\"tid\":%d,\"ts\":%" PRId64
                ".%03d,\"dur\":%" PRId64 ".%03d,\"args\":{\"device\":\"%s\",\"status\":\"%s\"",
                signature->name, device.letters, process, call->thread, start / 1000, (int)(start % 1000),
                duration / 1000, (int)(duration % 1000), device.letters, statuses[call->status]);
    const char *names = signature->arguments;
    kerni_skip_name(&names); /* the context */
    for (int i = 0; signature->kinds[i] != KERNI_IS_ABSENT; i++) {
        const char *name = names;
        kerni_print(text, ",\"%.*s\":", (int)kerni_skip_name(&names), name);
        print_argument(text, signature->kinds[i], call->arguments[i]);
    }
    kerni_print(text, "}}");
}

KERNI_COLD kern_status kern_log_write_trace(const kern_log *log, kern_writer *write, void *sink)
{
    KERNI_REQUIRE(log && write, "%s must not be NULL", log ? "write" : "log");
    kerni_text text = {.write = write, .sink = sink};
    const int process = kerni_os_process_id();
    const double tick_ns = kerni_nanoseconds_per_tick(log);
    kerni_print(&text,
                "{\"displayTimeUnit\":\"ns\",\"otherData\":{\"kern\":\"%s\",\"dropped\":%" PRId64
                "},\"traceEvents\":[\n{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":%d,\"args\":{\"name\":"
                "\"kern\"}}",
                kern_version(), (int64_t)log->dropped, process);
    /* Calls that end from now on are left out, or a busy log could keep the loop going until it is full. */
    const char *end = log->records + kerni_min(log->used, log->capacity);
    for (const kerni_call *call = NULL;
         text.status == KERN_OK && (call = kerni_next_call(log, call)) && (const char *)call < end;)
        print_call(&text, call, process, tick_ns);
    kerni_print(&text, "\n]}\n");
    return kerni_finish_text(&text);
}
