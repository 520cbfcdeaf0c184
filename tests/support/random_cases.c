#include "random_cases.h"

void *random_tensor(kern_dtype type, shape s)
{
    static const double oddities[] = {NAN, -NAN, INFINITY, -INFINITY, 0, -0.0, 1e-40, -6e-8, 1e4, -1e4};
    int64_t n = elements_of(s), signs = random_in(0, 2);
    void *x = guarded(n * ref_size(type));
    for (int64_t i = 0; i < n; i++) {
        int64_t kind = (signs + channel_of(s, i)) % 3;
        ref_store(type, x, i, random_real(kind == 0 ? 1 : -100, kind == 1 ? -1 : 100));
    }
    for (int64_t left = n > 0 ? random_in(0, s.channels) : 0; left > 0; left--)
        ref_store(type, x, random_in(0, n - 1), RANDOM_OF(oddities));
    make_read_only(x);
    return x;
}

ranges ranges_of(kern_dtype type, const void *x, shape s)
{
    const ranges r = {GUARDED(float, s.channels), GUARDED(float, s.channels)};
    for (int64_t c = 0; c < s.channels; c++) {
        r.min[c] = INFINITY;
        r.max[c] = -INFINITY;
    }
    for (int64_t i = 0; i < elements_of(s); i++)
        ref_widen((float)ref_load(type, x, i), &r.min[channel_of(s, i)], &r.max[channel_of(s, i)]);
    return r;
}

float random_bound(void)
{
    return random_in(0, 9) ? (float)(random_real(-1, 1) *
                                     pow(10, random_in(0, 3) ? random_real(-4, 3) : random_real(-44, 30)))
                           : 0;
}

static void draw_channel_params(quantize_case *drawn)
{
    kern_qparams range = ref_spell_out(drawn->code_type, drawn->params);
    float *scales = guarded_aligned(4 * drawn->s.channels, 4);
    int32_t *zero_points = guarded_aligned(4 * drawn->s.channels, 4);
    for (int64_t c = 0; c < drawn->s.channels; c++) {
        scales[c] = c == 0 ? range.scale : random_qparams(drawn->code_type).scale;
        zero_points[c] = c == 0 ? range.zero_point : (int32_t)random_in(range.qmin, range.qmax);
    }
    drawn->channel_params = (kern_channel_qparams){scales, range.zero_point == 0 ? NULL : zero_points,
                                                   drawn->params.qmin, drawn->params.qmax, range.rounding};
}

quantize_case random_quantize_case(kern_dtype type, kern_dtype code_type, shape s, kern_qparams params)
{
    int64_t n = elements_of(s), bytes = n * ref_size(type);
    quantize_case drawn = {.type = type,
                           .code_type = code_type,
                           .s = s,
                           .per_tensor = s.channels == 1 && random_in(0, 3) > 0,
                           .params = params};
    draw_channel_params(&drawn);
    drawn.x = guarded(bytes);
    drawn.gradient = guarded(bytes);
    drawn.codes = guarded(n * ref_size(code_type));
    drawn.values = guarded(bytes);
    drawn.passed_gradient = guarded(bytes);

    kern_qparams own = ref_spell_out(code_type, drawn.params);
    for (int64_t i = 0; i < n; i++) {
        const int64_t c = channel_of(s, i);
        own.scale = drawn.channel_params.scales[c];
        own.zero_point = drawn.channel_params.zero_points ? drawn.channel_params.zero_points[c] : 0;
        ref_store(type, drawn.x, i, random_value_for(&own));
        ref_store(type, drawn.gradient, i, i % 97 == 5 ? NAN : random_real(-2, 2));
        double unsaturated = ref_unsaturated_code((float)ref_load(type, drawn.x, i), &own),
               code = ref_saturate(unsaturated, &own);
        ref_store(code_type, drawn.codes, i, code);
        ref_store(type, drawn.values, i, ref_dequantize(code, &own));
        ref_store(type, drawn.passed_gradient, i,
                  code == unsaturated ? ref_load(type, drawn.gradient, i) : 0);
    }
    make_read_only(drawn.x);
    make_read_only(drawn.gradient);
    make_read_only(drawn.codes);
    return drawn;
}

dynamic_case random_dynamic_case(kern_dtype type, kern_dtype code_type, shape s)
{
    const int64_t n = elements_of(s);
    dynamic_case drawn = {
        .type = type, .code_type = code_type, .s = s, .options = random_choose_options(code_type)};
    drawn.x = guarded(n * ref_size(type));
    for (int64_t i = 0; i < n; i++) {
        const int64_t c = channel_of(s, i);
        ref_store(type, drawn.x, i, random_real((double)(c % 3 - 2), (double)(c % 7)));
    }
    make_read_only(drawn.x);

    const ranges seen = ranges_of(type, drawn.x, s);
    kern_qparams *params = GUARDED(kern_qparams, s.channels);
    drawn.scales = GUARDED(float, s.channels);
    drawn.zero_points = GUARDED(int32_t, s.channels);
    for (int64_t c = 0; c < s.channels; c++) {
        params[c] = ref_choose(fminf(seen.min[c], 0), fmaxf(seen.max[c], 0), code_type, &drawn.options);
        drawn.scales[c] = params[c].scale;
        drawn.zero_points[c] = params[c].zero_point;
    }
    drawn.codes = guarded(n * ref_size(code_type));
    for (int64_t i = 0; i < n; i++) {
        const kern_qparams *own = &params[channel_of(s, i)];
        ref_store(code_type, drawn.codes, i,
                  ref_saturate(ref_unsaturated_code((float)ref_load(type, drawn.x, i), own), own));
    }
    return drawn;
}

static const int32_t *random_ints(int64_t n, int32_t bound)
{
    int32_t *values = guarded_aligned(4 * n, 4);
    for (int64_t i = 0; i < n; i++)
        values[i] = random_in(0, 30) ? (int32_t)random_in(-bound, bound) : (int32_t)random_bits();
    return values;
}

static const float *random_floats(int64_t n, double least, double most)
{
    float *values = guarded_aligned(4 * n, 4);
    for (int64_t i = 0; i < n; i++)
        values[i] = (float)random_real(least, most);
    return values;
}

requantize_case random_requantize_case(kern_dtype code_type, int64_t rows, int64_t cols, int64_t terms)
{
    static const float multipliers[] = {0.5F, 0.0123F, 0.0123F, 0x1.fffffep-1F, 1, 4, 1e30F};
    kern_qparams codes = random_qparams(code_type);
    kern_requantize_params params = {.size = sizeof params,
                                     .multiplier = RANDOM_OF(multipliers),
                                     .zero_point = codes.zero_point,
                                     .qmin = codes.qmin,
                                     .qmax = codes.qmax};
    params.multipliers = terms & WITH_MULTIPLIERS ? random_floats(cols, 0.001, 0.05) : NULL;
    params.bias = terms & WITH_BIAS ? random_ints(cols, 1000) : NULL;
    params.float_bias = terms & WITH_FLOAT_BIAS ? random_floats(cols, -1000, 1000) : NULL;
    params.row_sums = terms & WITH_ROW_SUMS ? random_ints(rows, 300) : NULL;
    params.weight_zero_points = terms & WITH_ROW_SUMS && random_in(0, 1) ? random_ints(cols, 5) : NULL;
    params.weight_zero_point = terms & WITH_ROW_SUMS ? (int32_t)random_in(-5, 5) : 0;
    params.float_bias_scale = random_in(0, 1) ? (float)random_real(0.1, 3) : 0;

    int64_t n = rows * cols;
    void *sums = guarded(4 * n), *expected = guarded(n * ref_size(code_type));
    const int32_t extremes[] = {INT32_MAX, INT32_MIN, 1 << 30, 16777217};
    for (int64_t i = 0; i < n; i++) {
        int32_t sum =
            random_in(0, 20) ? (int32_t)(random_in(-9000, 9000) >> random_in(0, 6)) : RANDOM_OF(extremes);
        ref_store(KERN_I32, sums, i, sum);
        ref_store(code_type, expected, i, ref_requantize(sum, i / cols, i % cols, code_type, &params));
    }
    make_read_only(sums);
    return (requantize_case){.code_type = code_type,
                             .rows = rows,
                             .cols = cols,
                             .params = params,
                             .sums = sums,
                             .codes = expected};
}

static int64_t extent(int64_t rows, int64_t cols, int64_t stride)
{
    return rows && cols ? (rows - 1) * (stride ? stride : cols) + cols : 0;
}

transpose_case random_transpose_case(int64_t size, int64_t rows, int64_t cols, int64_t src_stride,
                                     int64_t dst_stride)
{
    int64_t src_bytes = extent(rows, cols, src_stride) * size,
            dst_bytes = extent(cols, rows, dst_stride) * size;
    unsigned char *src = guarded(src_bytes), *expected = guarded(dst_bytes);
    for (int64_t r = 0; r < rows; r++) {
        for (int64_t c = 0; c < cols; c++) {
            const uint64_t low = random_bits(), element = low | (uint64_t)random_bits() << 32;
            unsigned char *from = src + (r * (src_stride ? src_stride : cols) + c) * size,
                          *to = expected + (c * (dst_stride ? dst_stride : rows) + r) * size;
            for (int64_t byte = 0; byte < size; byte++)
                from[byte] = to[byte] = (unsigned char)(element >> 8 * byte);
        }
    }
    make_read_only(src);
    return (transpose_case){.src = src, .dst = expected, .src_bytes = src_bytes, .dst_bytes = dst_bytes};
}

int64_t random_stride(int64_t length)
{
    const int64_t strides[] = {0, 0, length, length + 1, length + random_in(2, 40), (length + 63) / 64 * 64};
    return RANDOM_OF(strides);
}

unsigned char *expected_rows(const kern_rows *src, kern_row_format to)
{
    float *x = GUARDED(float, src->dim);
    const int64_t bytes = ref_row_bytes(to, src->dim);
    unsigned char *expected = guarded(src->count * bytes);
    for (int64_t r = 0; r < src->count; r++) {
        if (src->format == to) {
            memcpy(expected + r * bytes, row_of(src, r), (size_t)bytes);
        } else if (src->format > KERN_ROW_BF16 && to > KERN_ROW_BF16) {
            ref_move_row(src->format, row_of(src, r), to, expected + r * bytes, src->dim);
        } else {
            ref_unpack_row(src->format, row_of(src, r), src->dim, x);
            ref_pack_row(to, x, src->dim, expected + r * bytes);
        }
    }
    return expected;
}
