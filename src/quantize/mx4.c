/* Quantization to MX4, and back. */
#include "cpu/quantize/floats/drivers.h"
#include "entry/arguments.h"
#include "kern/small_floats.h"
#include "profile/logged_call.h"

enum { DEFAULT_GROUP_SIZE = 32 };

static bool is_group_size(int64_t n) { return n >= 0 && n <= KERNI_MX4_LARGEST_GROUP && n % 2 == 0; }

int64_t kern_mx4_row_bytes(int64_t cols, int64_t group_size)
{
    if (cols < 0 || cols > KERNI_MAX_LENGTH || !is_group_size(group_size))
        return -1;
    group_size = group_size ? group_size : DEFAULT_GROUP_SIZE;
    return kerni_divide_up(cols, group_size) * kerni_mx4_group_bytes(group_size);
}

/* Adding the result to the bits of an f32 carries into its exponent from the mantissa that rounds up. */
static int32_t exponent_rounding(kern_mx4_scale scale)
{
    static const float least_to_round_up[] = {[KERN_MX4_EVEN] = 0x1.c00002p0F,
                                              [KERN_MX4_FLOOR] = 2,
                                              [KERN_MX4_NEAREST] = 0x1.6a09e8p0F,
                                              [KERN_MX4_CEIL] = 0x1.000002p0F};
    return (int32_t)(kerni_f32_bits(2) - kerni_f32_bits(least_to_round_up[scale]));
}

/* Checks all but the type, and completes the job. */
static kern_status check_call(bool quantizes, int64_t rows, int64_t cols, const kern_mx4_options *options,
                              kerni_mx4_job *job)
{
    kern_mx4_options o;
    KERNI_TRY(kerni_read_sized("options", options, &o, sizeof o));
    KERNI_REQUIRE(is_group_size(o.group_size),
                  "options->group_size must be even and at most %d, not %" PRId64, KERNI_MX4_LARGEST_GROUP,
                  o.group_size);
    KERNI_REQUIRE_ENUM("options->scale", o.scale, KERN_MX4_CEIL);
    KERNI_REQUIRE_ENUM("options->ties", o.ties, KERN_TIES_AWAY);
    KERNI_REQUIRE_LENGTH(rows);
    KERNI_REQUIRE_LENGTH(cols);
    const int64_t row_bytes = kern_mx4_row_bytes(cols, o.group_size);
    KERNI_REQUIRE(kerni_product_fits(rows, kerni_max(cols, row_bytes)),
                  "rows * cols and their bytes must be at most 2^56, not %" PRId64 " * %" PRId64, rows, cols);
    const int64_t value_bytes = rows * cols * kerni_dtype_size(job->type), code_bytes = rows * row_bytes;
    const kerni_array arrays[] = {{"dst", job->dst, quantizes ? code_bytes : value_bytes},
                                  {"src", job->src, quantizes ? value_bytes : code_bytes}};
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    job->group_size = o.group_size ? o.group_size : DEFAULT_GROUP_SIZE;
    const bool is_padded = cols % job->group_size != 0;
    job->rows = is_padded ? rows : 1;
    job->cols = is_padded ? cols : rows * cols;
    job->exponent_rounding = exponent_rounding(o.scale);
    job->ties_away = o.ties != KERN_TIES_TO_EVEN;
    return KERN_OK;
}

kern_status kern_mx4_quantize(kern_context *ctx, kern_dtype src_type, const void *src, void *dst,
                              int64_t rows, int64_t cols, const kern_mx4_options *options)
{
    KERNI_LOG(kern_mx4_quantize, ctx, src_type, src, dst, rows, cols, options);
    KERNI_REQUIRE_FLOAT(src_type);
    kerni_mx4_job job = {.type = src_type, .src = src, .dst = dst};
    KERNI_TRY(check_call(true, rows, cols, options, &job));
    return rows > 0 && cols > 0 ? KERNI_KERNEL(ctx, mx4_quantize)(ctx, &job) : KERN_OK;
}

kern_status kern_mx4_dequantize(kern_context *ctx, const void *src, kern_dtype dst_type, void *dst,
                                int64_t rows, int64_t cols, const kern_mx4_options *options)
{
    KERNI_LOG(kern_mx4_dequantize, ctx, src, dst_type, dst, rows, cols, options);
    KERNI_REQUIRE_FLOAT(dst_type);
    kerni_mx4_job job = {.type = dst_type, .src = src, .dst = dst};
    KERNI_TRY(check_call(false, rows, cols, options, &job));
    return rows > 0 && cols > 0 ? KERNI_KERNEL(ctx, mx4_dequantize)(ctx, &job) : KERN_OK;
}
