/* The arrays that cases run on, and the standard sizes. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

enum { MAX_CHANNELS = 1 << 20, PATTERN = 1 << 20 };

static const kern_qparams unsigned_params = {.scale = 6.0F / 255, .zero_point = 128};
static const kern_qparams signed_params = {.scale = 6.0F / 255, .zero_point = -3};

static bench_array src, dst, per_channel, *reserved;

int64_t bench_size_of(kern_dtype type)
{
    static const int64_t sizes[] = {0, 4, 2, 2, 1, 1, 4, 8, 1, 1};
    return sizes[type];
}

const char *bench_name_of(kern_dtype type)
{
    static const char *const names[] = {"", "f32", "f16", "bf16", "i8", "u8", "i32", "i64", "e4m3fn", "e5m2"};
    return names[type];
}

const char *bench_format_name(kern_row_format format)
{
    static const char *const names[] = {"",          "f32",       "f16",    "bf16",   "q8",
                                        "q4",        "q2",        "tbe_q8", "tbe_q4", "tbe_q2",
                                        "hfp8_e4m3", "hfp8_e5m2", "q8_f16", "tbe_fp8"};
    return names[format];
}

void bench_reserve(kern_context *ctx, bench_array *a, int64_t bytes,
                   kern_status (*allocate)(kern_context *, int64_t, void **))
{
    if (bytes <= a->bytes)
        return;
    if (!a->data) {
        a->next = reserved;
        reserved = a;
    }
    kern_free(ctx, a->data);
    *a = (bench_array){.bytes = bytes, .next = a->next};
    bench_check(allocate(ctx, bytes, &a->data));
}

void bench_release(kern_context *ctx, bench_array *a)
{
    if (!a->data)
        return;
    bench_array **link = &reserved;
    while (*link != a)
        link = &(*link)->next;
    *link = a->next;
    kern_free(ctx, a->data);
    *a = (bench_array){0};
}

static void reserve(kern_context *ctx, bench_array *a, int64_t bytes)
{
    bench_reserve(ctx, a, bytes, kern_alloc);
}

void bench_tile(kern_context *ctx, const void *pattern, int64_t pattern_bytes, void *to, int64_t bytes)
{
    for (int64_t at = 0; at < bytes; at += pattern_bytes)
        bench_check(kern_copy(ctx, pattern, (char *)to + at,
                              pattern_bytes < bytes - at ? pattern_bytes : bytes - at));
}

void bench_zero(kern_context *ctx, void *to, int64_t bytes)
{
    static char zeros[1 << 20];
    bench_tile(ctx, zeros, sizeof zeros, to, bytes);
}

/* Floats are bell-shaped with a deviation of 1, i32 are sums that requantize well, and the rest is noise. */
void bench_fill(kern_context *ctx, bench_array *a, kern_dtype type, int64_t bytes)
{
    static float values[PATTERN];
    static int32_t pattern[PATTERN];
    const int64_t count = bench_cap(PATTERN, 1 << 12);
    uint64_t state = 1;
    for (int64_t i = 0; i < count; i++) {
        double sum = (double)bench_random(&state) + bench_random(&state) + bench_random(&state);
        values[i] = (float)(sum * 0x1p-31 - 3);
        pattern[i] = type == KERN_I32 ? (int32_t)(values[i] * 2000) : (int32_t)bench_random(&state);
    }
    int64_t length = count * 4;
    const bool is_float = type <= KERN_BF16 || type == KERN_F8_E4M3FN || type == KERN_F8_E5M2;
    if (is_float || type == KERN_I64) { /* pairs of f32 are ordinary f64, which a BLAS may scale */
        kern_dtype as = type == KERN_I64 ? KERN_F32 : type;
        bench_check(kern_convert(NULL, KERN_F32, values, as, pattern, count));
        length = count * bench_size_of(as);
    }
    bench_tile(ctx, pattern, length, a->data, bytes);
    a->filled_with = type;
}

void bench_zipf(kern_context *ctx, kern_dtype type, void *to, int64_t n, int64_t rows)
{
    const kern_zipf_options options = {.size = sizeof options, .seed = 1, .rows = rows};
    bench_check(kern_zipf(ctx, 1.15, type, to, n, &options));
}

static void provide_channels(kern_context *ctx, bench_args *args)
{
    static float scales[MAX_CHANNELS];
    static int32_t zero_points[MAX_CHANNELS];
    int64_t count = args->channels > args->inner ? args->channels : args->inner;
    count = count < MAX_CHANNELS ? count : MAX_CHANNELS;
    for (int64_t i = 0; i < count; i++) {
        scales[i] = args->params.scale;
        zero_points[i] = args->params.zero_point;
    }
    reserve(ctx, &per_channel, bench_cap(MAX_CHANNELS, count) * 16);
    float *parts = per_channel.data;
    bench_check(kern_copy(ctx, scales, parts, count * 4));
    bench_check(kern_copy(ctx, zero_points, parts + count, count * 4));
    args->channel_params = (kern_channel_qparams){
        .scales = parts, .zero_points = (int32_t *)(parts + count), .rounding = args->rounding};
    args->found_floats = parts + 2 * count;
    args->found_ints = (int32_t *)(parts + 3 * count);
}

void bench_provide_data(kern_context *ctx, bench_case *c)
{
    bench_args *args = &c->args;
    args->ctx = ctx;
    if (c->provide) {
        c->provide(c);
        return;
    }
    c->src_bytes = c->src_bytes ? c->src_bytes : c->read_bytes;
    c->dst_bytes = c->dst_bytes ? c->dst_bytes : c->written_bytes;
    int64_t src_skip = c->misalignment * bench_size_of(args->src_type),
            dst_skip = c->misalignment * bench_size_of(args->dst_type);
    reserve(ctx, &src, c->prepared_bytes);
    reserve(ctx, &dst, c->prepared_bytes);
    reserve(ctx, &src, src_skip + c->src_bytes);
    reserve(ctx, &dst, dst_skip + c->dst_bytes);
    if (src.filled_with != args->src_type)
        bench_fill(ctx, &src, args->src_type, src.bytes);
    else if (src.spoiled_bytes > 0)
        bench_fill(ctx, &src, args->src_type, src.spoiled_bytes);
    if (!dst.filled_with) /* so that no timed call meets a fresh page */
        bench_fill(ctx, &dst, KERN_U8, dst.bytes);

    args->src = (char *)src.data + src_skip;
    args->dst = (char *)dst.data + dst_skip;
    args->params = args->src_type == KERN_I8 || args->dst_type == KERN_I8 ? signed_params : unsigned_params;
    args->params.rounding = args->rounding;
    provide_channels(ctx, args);
    if (c->prepare)
        c->prepare(args);
    src.spoiled_bytes = c->prepared_bytes;
}

void bench_release_data(kern_context *ctx)
{
    while (reserved)
        bench_release(ctx, reserved);
}

static void add_sized(bench_case c, const char *size_name)
{
    int64_t n = c.args.outer * c.args.channels * c.args.inner;
    c.read_bytes = n * bench_size_of(c.args.src_type) * (c.second_input ? 2 : 1);
    c.written_bytes = c.reduces ? 8 * c.args.channels : n * bench_size_of(c.args.dst_type);
    size_t used = strlen(c.name);
    snprintf(c.name + used, sizeof c.name - used, "/%s%s", size_name, c.misalignment ? ",unaligned" : "");
    bench_add(&c);
}

static void add_length(bench_case model, int64_t n, int64_t misalignment)
{
    char size_name[32];
    model.args.outer = model.args.channels = 1;
    model.args.inner = bench_cap(n, 5003);
    model.misalignment = misalignment;
    snprintf(size_name, sizeof size_name, "n=%" PRId64, model.args.inner);
    add_sized(model, size_name);
}

void bench_add_lengths(bench_case model, bool every_length)
{
    static const struct {
        int64_t n, misalignment;
        bool always;
    } lengths[] = {{16, 0, false},    {4096, 0, false},    {3001, 1, false},   {65536, 0, true},
                   {50021, 1, false}, {1 << 21, 0, false}, {1 << 26, 0, true}, {50000017, 1, false}};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
        if (every_length || lengths[i].always)
            add_length(model, lengths[i].n, lengths[i].misalignment);
}

void bench_add_gpu_length(bench_case model)
{
    if (bench_on_gpu())
        add_length(model, 1 << 28, 0);
}

void bench_add_shape(bench_case model, int64_t outer, int64_t channels, int64_t inner)
{
    char size_name[64];
    bench_args *a = &model.args;
    a->outer = bench_cap(outer, 3);
    a->channels = bench_cap(channels, 12);
    a->inner = bench_cap(inner, 200);
    snprintf(size_name, sizeof size_name, "%" PRId64 "x%" PRId64 "x%" PRId64, a->outer, a->channels,
             a->inner);
    add_sized(model, size_name);
}

bench_case bench_model(const char *family, const char *group, const char *prefix, kern_dtype src_type,
                       kern_dtype dst_type, bench_fn *kern)
{
    bench_case c = {
        .family = family, .group = group, .args = {.src_type = src_type, .dst_type = dst_type}, .kern = kern};
    snprintf(c.name, sizeof c.name, "%s%s_%s", prefix, bench_name_of(src_type), bench_name_of(dst_type));
    return c;
}
