/* The generators of quantize.h, small_floats.h, observer.h and rows.h. */
#include "generators.h"

enum { LARGE = 200000 };

typedef struct tensor {
    kern_dtype type;
    const void *data;
    int64_t outer, channels, inner, n;
    bool has_channels; /* false for the calls that take only `n` */
} tensor;

static tensor shaped(bool has_channels, int64_t channels)
{
    tensor t = {.outer = 1, .channels = channels, .inner = 1, .has_channels = has_channels};
    const int64_t rest = channels > 0 ? LARGE / channels : 0, form = has_channels ? draw(0, 2) : 0;
    if (form == 0) {
        t.inner = any_length(has_channels ? 150 : 1200, rest);
    } else if (form == 1) {
        t.outer = any_length(70, rest);
    } else {
        t.inner = any(2, 37);
        t.outer = any_length(5, rest / (t.inner > 0 ? t.inner : 1));
    }
    t.n = has_channels ? times(times(t.outer, t.channels), t.inner) : t.inner;
    return t;
}

static tensor any_shape(void)
{
    const bool has_channels = draw(0, 2);
    return shaped(has_channels, has_channels ? any(1, is_large() ? 700 : 40) : 1);
}

static tensor with_values(tensor t, kern_dtype type, value_kind kind)
{
    t.type = type;
    t.data = array_of(type, t.n, kind);
    return t;
}

static tensor any_floats(value_kind kind)
{
    const tensor t = any_shape();
    return with_values(t, any_float_type(), kind);
}

static kern_dtype any_code_type(void) { return (kern_dtype)any(KERN_I8, KERN_I32); }

/* The parameters are valid for every type of code. */
static kern_qparams any_qparams(void)
{
    kern_qparams p = {.scale = any_scale()};
    p.zero_point = (int32_t)any(3, 100);
    p.rounding = (kern_rounding)any(0, KERN_DIVIDE_THEN_ROUND);
    if (draw(0, 2) == 0) {
        p.qmin = (int32_t)any(0, 3);
        p.qmax = (int32_t)any(100, 127);
    }
    return p;
}

static kern_channel_qparams for_channels(kern_qparams p, int64_t channels)
{
    kern_channel_qparams each = {floats_of(channels, FRACTION), NULL, p.qmin, p.qmax, p.rounding};
    each.zero_points = p.qmin != 0 || draw(0, 3) ? int32s_of(channels, 3, 100) : NULL;
    return each;
}

static kern_choose_options any_choice(void)
{
    kern_choose_options o = SIZED(kern_choose_options);
    o.method = (kern_choose_method)any(0, KERN_CHOOSE_OBSERVER);
    o.scheme = (kern_scheme)any(0, KERN_SYMMETRIC);
    o.scale_form = (kern_scale_form)fuzzed_int(draw(0, 3) == 0);
    o.rounding = (kern_rounding)any(0, KERN_DIVIDE_THEN_ROUND);
    o.qmin = (int32_t)fuzzed_int(0);
    o.qmax = (int32_t)fuzzed_int(o.scheme == KERN_SYMMETRIC || draw(0, 3) ? 0 : 127);
    return o;
}

static void min_max(kern_context *ctx)
{
    const tensor t = any_floats(ODD);
    float *min = floats_of(t.channels, BLANK), *max = floats_of(t.channels, BLANK);
    if (t.has_channels)
        CALL(kern_min_max_channels, ctx, t.type, t.data, t.outer, t.channels, t.inner, min, max);
    else
        CALL(kern_min_max, ctx, t.type, t.data, t.n, min, max);
}

static void choose(kern_context *ctx)
{
    const kern_choose_options options = any_choice();
    const kern_dtype code = any_code_type();
    const int64_t channels = any_length(70, 0);
    const tensor t = with_values(shaped(true, channels), KERN_F32, FINITE);
    float *min = floats_of(channels, BLANK), *max = floats_of(channels, BLANK);
    CALL(kern_min_max_channels, ctx, t.type, t.data, t.outer, channels, t.inner, min, max);
    float *scales = floats_of(channels, BLANK);
    int32_t *zero_points = aligned_array_of(KERN_I32, channels, BLANK);
    CALL(kern_choose_qparams_channels, ctx, min, max, channels, code, fuzzed_pointer(&options), scales,
         zero_points);

    const float least = -any_scale(), most = 64 * any_scale();
    kern_qparams params = {0};
    CALL(kern_choose_qparams, least, most, code, fuzzed_pointer(&options), fuzzed_pointer(&params));
    digest_bytes(&params, sizeof params);
}

static void quantize(kern_context *ctx)
{
    const tensor t = any_floats(ODD);
    const kern_dtype code = any_code_type();
    const kern_qparams p = any_qparams();
    const kern_channel_qparams each = for_channels(p, t.channels);
    void *dst = array_of(code, t.n, BLANK);
    if (t.has_channels)
        CALL(kern_quantize_channels, ctx, t.type, t.data, code, dst, t.outer, t.channels, t.inner,
             fuzzed_pointer(&each));
    else
        CALL(kern_quantize, ctx, t.type, t.data, code, dst, t.n, fuzzed_pointer(&p));
}

static void dequantize(kern_context *ctx)
{
    const kern_dtype code = any_code_type(), type = any_float_type();
    const tensor t = with_values(any_shape(), code, FINITE);
    const kern_qparams p = any_qparams();
    const kern_channel_qparams each = for_channels(p, t.channels);
    void *dst = array_of(type, t.n, BLANK);
    if (t.has_channels)
        CALL(kern_dequantize_channels, ctx, code, t.data, type, dst, t.outer, t.channels, t.inner,
             fuzzed_pointer(&each));
    else
        CALL(kern_dequantize, ctx, code, t.data, type, dst, t.n, fuzzed_pointer(&p));
}

static void quantize_dynamic(kern_context *ctx)
{
    const tensor t = any_floats(FINITE);
    const kern_dtype code = any_code_type();
    const kern_choose_options options = any_choice();
    void *dst = array_of(code, t.n, BLANK);
    float *scales = floats_of(t.channels, BLANK);
    int32_t *zero_points = aligned_array_of(KERN_I32, t.channels, BLANK);
    if (t.has_channels)
        CALL(kern_quantize_dynamic_channels, ctx, t.type, t.data, code, dst, t.outer, t.channels, t.inner,
             fuzzed_pointer(&options), scales, zero_points);
    else
        CALL(kern_quantize_dynamic, ctx, t.type, t.data, code, dst, t.n, fuzzed_pointer(&options), scales,
             zero_points);
}

static void fake_quantize(kern_context *ctx)
{
    const tensor t = any_floats(ODD);
    const kern_dtype code = any_code_type();
    const kern_qparams p = any_qparams();
    const kern_channel_qparams each = for_channels(p, t.channels);
    void *dst = array_of(t.type, t.n, BLANK);
    if (t.has_channels)
        CALL(kern_fake_quantize_channels, ctx, t.type, t.data, dst, t.outer, t.channels, t.inner, code,
             fuzzed_pointer(&each));
    else
        CALL(kern_fake_quantize, ctx, t.type, t.data, dst, t.n, code, fuzzed_pointer(&p));

    const void *dst_grad = array_of(t.type, t.n, ODD);
    void *src_grad = array_of(t.type, t.n, BLANK);
    if (t.has_channels)
        CALL(kern_fake_quantize_backward_channels, ctx, t.type, t.data, dst_grad, src_grad, t.outer,
             t.channels, t.inner, code, fuzzed_pointer(&each));
    else
        CALL(kern_fake_quantize_backward, ctx, t.type, t.data, dst_grad, src_grad, t.n, code,
             fuzzed_pointer(&p));
}

static void requantize(kern_context *ctx)
{
    const int64_t rows = any_length(20, 400), cols = any_length(150, 400);
    const kern_dtype code = any_code_type();
    const kern_qparams q = any_qparams();
    kern_requantize_params p = SIZED(kern_requantize_params);
    p.multiplier = q.scale / 16;
    p.zero_point = q.zero_point;
    p.qmin = q.qmin;
    p.qmax = q.qmax;
    p.multipliers = draw(0, 1) ? floats_of(cols, FRACTION) : NULL;
    p.bias = draw(0, 1) ? int32s_of(cols, -999, 999) : NULL;
    p.float_bias = draw(0, 1) ? floats_of(cols, ODD) : NULL;
    p.float_bias_scale = draw(0, 1) ? 512 * any_scale() : 0;
    if (draw(0, 1)) {
        p.row_sums = int32s_of(rows, -99, 99);
        p.weight_zero_point = (int32_t)any(-5, 5);
        p.weight_zero_points = draw(0, 1) ? int32s_of(cols, -5, 5) : NULL;
    }
    const void *src = array_of(KERN_I32, times(rows, cols), FINITE);
    void *dst = array_of(code, times(rows, cols), BLANK);
    CALL(kern_requantize, ctx, src, code, dst, rows, cols, fuzzed_pointer(&p));
}

static void convert(kern_context *ctx)
{
    const kern_dtype from = any_float_type(), to = any_float_type();
    const tensor t = with_values(shaped(false, 1), from, ODD);
    void *dst = array_of(to, t.n, BLANK);
    CALL(kern_convert, ctx, from, t.data, to, dst, t.n);
}

static void quantize_blocks(kern_context *ctx)
{
    const kern_dtype type = any_float_type();
    const tensor t = with_values(shaped(true, any(1, 40)), type, ODD);
    const int64_t block_size = any(1, 33),
                  blocks = block_size > 0 && t.channels > 0 ? (t.channels - 1) / block_size + 1 : 0;
    const int64_t count = times(times(t.outer, blocks), t.inner);
    kern_channel_qparams p = {.scales = floats_of(count, FRACTION)};
    p.zero_points = int32s_of(count, 0, 100);
    const kern_dtype code_type = any_code_type();
    void *codes = array_of(code_type, t.n, BLANK);
    CALL(kern_quantize_blocks, ctx, t.type, t.data, code_type, codes, t.outer, t.channels, t.inner,
         block_size, fuzzed_pointer(&p));
    void *values = array_of(t.type, t.n, BLANK);
    CALL(kern_dequantize_blocks, ctx, code_type, codes, t.type, values, t.outer, t.channels, t.inner,
         block_size, fuzzed_pointer(&p));
}

/* ---- Small floats ---- */

static void float_quantize(kern_context *ctx)
{
    static const kern_dtype small_types[] = {KERN_F8_E4M3FN, KERN_F8_E5M2, KERN_U8, KERN_F16, KERN_BF16};
    const tensor t = any_floats(ODD);
    const kern_dtype code_type = (kern_dtype)fuzzed_int(small_types[draw(0, 4)]);
    kern_float_qparams p = SIZED(kern_float_qparams);
    p.scales = t.has_channels ? floats_of(t.channels, FRACTION) : NULL;
    p.scale = t.has_channels ? 0 : any_scale();
    p.use = (kern_scale_use)any(0, KERN_SCALE_MULTIPLIES);
    p.ties = (kern_ties)any(0, code_type == KERN_F16 ? KERN_TIES_TO_EVEN : KERN_TIES_AWAY);
    p.overflow = (kern_overflow)any(0, code_type != KERN_U8);
    p.largest = (float)fuzzed_real(p.overflow == KERN_OVERFLOW_SATURATES && draw(0, 1) ? 0.75 : 0);
    p.exponent_bits = (int32_t)fuzzed_int(code_type == KERN_U8 ? draw(3, 6) : 0);
    p.exponent_bias = (int32_t)fuzzed_int(code_type == KERN_U8 ? draw(0, 7) : 0);
    void *codes = array_of(code_type, t.n, BLANK);
    CALL(kern_float_quantize, ctx, t.type, t.data, code_type, codes, t.outer, t.channels, t.inner,
         fuzzed_pointer(&p));
    const kern_dtype type = any_float_type();
    void *values = array_of(type, t.n, BLANK);
    CALL(kern_float_dequantize, ctx, code_type, codes, type, values, t.outer, t.channels, t.inner,
         fuzzed_pointer(&p));
}

static void convert_fp8(kern_context *ctx)
{
    const kern_dtype from = any_float_type(), fp8 = (kern_dtype)any(KERN_F8_E4M3FN, KERN_F8_E5M2);
    const tensor t = with_values(shaped(false, 1), from, ODD);
    void *codes = array_of(fp8, t.n, BLANK);
    CALL(kern_convert, ctx, from, t.data, fp8, codes, t.n);
    void *values = array_of(from, t.n, BLANK);
    CALL(kern_convert, ctx, fp8, codes, from, values, t.n);
}

static void mx4(kern_context *ctx)
{
    kern_mx4_options o = SIZED(kern_mx4_options);
    o.group_size = fuzzed_int(draw(0, 1) ? 32 : 2 * draw(1, 20));
    o.scale = (kern_mx4_scale)any(0, KERN_MX4_CEIL);
    o.ties = (kern_ties)any(0, KERN_TIES_AWAY);
    const int64_t cols = draw(0, 1) ? any(1, 150) : times(o.group_size, draw(1, 4));
    const int64_t rows = any_length(20, LARGE / (cols > 0 ? cols : 1));
    const kern_dtype from = any_float_type(), to = any_float_type();
    const void *x = array_of(from, times(rows, cols), ODD);
    void *bytes = array_of(KERN_U8, times(rows, kern_mx4_row_bytes(cols, o.group_size)), BLANK);
    CALL(kern_mx4_quantize, ctx, from, x, bytes, rows, cols, fuzzed_pointer(&o));
    void *values = array_of(to, times(rows, cols), BLANK);
    CALL(kern_mx4_dequantize, ctx, bytes, to, values, rows, cols, fuzzed_pointer(&o));
}

static void copy(kern_context *ctx)
{
    const tensor t = with_values(shaped(false, 1), KERN_U8, FINITE);
    void *dst = array_of(KERN_U8, t.n, BLANK);
    CALL(kern_copy, ctx, t.data, dst, t.n);
}

/* ---- Observers ---- */

static void show_a_batch(kern_context *ctx, kern_observer *observer, int64_t channels, value_kind kind)
{
    tensor t = shaped(channels != 1, channels);
    if (t.n == 0 && kind == FINITE) /* so that each channel has a range */
        t = (tensor){.outer = 1, .channels = channels, .inner = 1, .n = channels, .has_channels = true};
    t = with_values(t, any_float_type(), kind);
    if (t.has_channels)
        CALL(kern_observe_channels, ctx, observer, t.type, t.data, t.outer, t.channels, t.inner);
    else
        CALL(kern_observe, ctx, observer, t.type, t.data, t.n);
}

static kern_observer *saved_and_loaded(kern_context *ctx, const kern_observer *observer)
{
    const int64_t bytes = fuzzed_int(kern_observer_saved_bytes(observer));
    void *saved = array_of(KERN_U8, bytes, BLANK);
    kern_observer *loaded = NULL;
    CALL(kern_observer_save, ctx, observer, saved, bytes < 0 || bytes > INT32_MAX ? -1 : bytes);
    CALL(kern_observer_load, ctx, saved, bytes, fuzzed_pointer(&loaded));
    return loaded;
}

static void ask(kern_context *ctx, const kern_observer *observer, const kern_observer_options *o)
{
    const int64_t channels = o->channels ? o->channels : 1;
    const kern_choose_options options = any_choice();
    const kern_dtype code = any_code_type();
    kern_clip_options clip = SIZED(kern_clip_options);
    clip.method = (kern_clip_method)any(0, o->bins ? KERN_CLIP_PERCENTILES : KERN_CLIP_NONE);
    clip.lower_percentile = fuzzed_real(clip.method == KERN_CLIP_PERCENTILES ? 1.5 : 0);
    clip.upper_percentile = fuzzed_real(clip.method == KERN_CLIP_PERCENTILES ? 97 : 0);

    float *min = floats_of(channels, BLANK), *max = floats_of(channels, BLANK);
    CALL(kern_observer_range, ctx, observer, fuzzed_pointer(&clip), min, max);
    if (channels == 1) {
        kern_qparams params = {0};
        CALL(kern_observer_qparams, ctx, observer, &clip, code, &options, fuzzed_pointer(&params));
        digest_bytes(&params, sizeof params);
    } else {
        float *scales = floats_of(channels, BLANK);
        int32_t *zero_points = aligned_array_of(KERN_I32, channels, BLANK);
        CALL(kern_observer_qparams_channels, ctx, observer, &clip, code, &options, scales, zero_points);
    }
    kern_observer_info info = SIZED(kern_observer_info);
    CALL(kern_observer_describe, ctx, observer, fuzzed_pointer(&info));
    digest_bytes((int64_t[]){info.count, info.skipped}, 2 * sizeof(int64_t));
}

static void observe(kern_context *ctx)
{
    kern_observer_options o = SIZED(kern_observer_options);
    o.kind = (kern_observer_kind)fuzzed_int(draw(0, 1) ? KERN_OBSERVER_HISTOGRAM : draw(0, 1));
    o.bins = (int32_t)fuzzed_int(o.kind == KERN_OBSERVER_HISTOGRAM ? draw(1, 200) : 0);
    o.channels = fuzzed_int(o.bins == 0 && draw(0, 2) ? draw(2, 20) : 1);
    o.averaging_constant = (float)fuzzed_real(o.kind == KERN_OBSERVER_MOVING_AVERAGE ? 0.3 : 0);
    kern_observer *first = NULL;
    CALL(kern_observer_create, ctx, &o, fuzzed_pointer(&first));
    show_a_batch(ctx, first, o.channels, FINITE);
    kern_observer *second = saved_and_loaded(ctx, first);
    show_a_batch(ctx, second, o.channels, ODD);
    CALL(kern_observer_merge, ctx, first, fuzzed_int(0) ? first : second);
    kern_observer_destroy(ctx, second);
    second = saved_and_loaded(ctx, first);
    ask(ctx, second, &o);
    kern_observer_destroy(ctx, second);
    kern_observer_destroy(ctx, first);
}

/* ---- Rows ---- */

static bool has_few_bits(kern_row_format format)
{
    return format == KERN_ROW_Q4 || format == KERN_ROW_Q2 || format == KERN_ROW_TBE_Q4 ||
           format == KERN_ROW_TBE_Q2;
}

static void convert_rows(kern_context *ctx)
{
    const kern_row_format format = (kern_row_format)any(KERN_ROW_F32, KERN_ROW_TBE_FP8);
    kern_rows_options options = SIZED(kern_rows_options);
    options.range = (kern_row_range)fuzzed_int(has_few_bits(format) && draw(0, 3) == 0);
    const int64_t dim = any(1, draw(0, 5) ? 70 : 300);
    const int64_t count =
        any_length(options.range ? 4 : 40, (options.range ? 2000 : LARGE) / (dim > 0 ? dim : 1));
    const kern_rows src = rows_of((kern_row_format)any_float_type(), count, dim, FINITE);
    const kern_rows packed = rows_of(format, fuzzed_int(count), fuzzed_int(dim), BLANK);
    CALL(kern_rows_convert, ctx, fuzzed_pointer(&src), fuzzed_pointer(&packed), fuzzed_pointer(&options));

    const bool has_other_layout = format >= KERN_ROW_Q8 && format <= KERN_ROW_TBE_Q2;
    const int to_other_layout = (format < KERN_ROW_TBE_Q8 ? 1 : -1) * (KERN_ROW_TBE_Q8 - KERN_ROW_Q8);
    const int64_t to =
        has_other_layout && draw(0, 3) == 0 ? fuzzed_int((int)format + to_other_layout) : any_float_type();
    const kern_rows dst = rows_of((kern_row_format)to, count, dim, BLANK);
    CALL(kern_rows_convert, ctx, &packed, &dst, NULL);
}

const generator quantize_generators[] = {
    {.name = "min_max", .generate = min_max, .rounds = 40, .large_rounds = 3},
    {.name = "choose", .generate = choose, .rounds = 20},
    {.name = "quantize", .generate = quantize, .rounds = 60, .large_rounds = 2},
    {.name = "dequantize", .generate = dequantize, .rounds = 40, .large_rounds = 2},
    {.name = "quantize_dynamic", .generate = quantize_dynamic, .rounds = 40, .large_rounds = 3},
    {.name = "fake_quantize", .generate = fake_quantize, .rounds = 40, .large_rounds = 1},
    {.name = "requantize", .generate = requantize, .rounds = 30, .large_rounds = 1},
    {.name = "convert", .generate = convert, .rounds = 40, .large_rounds = 1},
    {.name = "copy", .generate = copy, .rounds = 4},
    {.name = "observe", .generate = observe, .rounds = 30, .large_rounds = 3},
    {.name = "convert_rows", .generate = convert_rows, .rounds = 100, .large_rounds = 3},
    {.name = "quantize_blocks", .generate = quantize_blocks, .rounds = 12},
    {.name = "float_quantize", .generate = float_quantize, .rounds = 30, .large_rounds = 1},
    {.name = "convert_fp8", .generate = convert_fp8, .rounds = 10, .large_rounds = 1},
    {.name = "mx4", .generate = mx4, .rounds = 24, .large_rounds = 1},
    {0},
};
