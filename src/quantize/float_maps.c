/* Quantization to small floats with a scale, and conversion to and from FP8. */
#include "quantize/float_maps.h"

#include "cpu/quantize/floats/drivers.h"
#include "kern/small_floats.h"
#include "profile/logged_call.h"
#include "quantize/checks.h"

enum { MOST_EXPONENT_BITS = 6, MOST_EXPONENT_BIAS = 63 };

typedef struct code_type {
    kerni_small_float format; /* if it has 8 bits */
    float largest;
    float overflowed; /* rounds to the type's infinity, or else to its NaN */
} code_type;

static code_type standard_type(kern_dtype type)
{
    switch (type) {
    case KERN_F8_E4M3FN:
        return (code_type){
            {.mantissa_bits = 3, .exponent_bias = 7, .standard = type}, .largest = 448, .overflowed = 480};
    case KERN_F8_E5M2:
        return (code_type){{.mantissa_bits = 2, .exponent_bias = 15, .standard = type},
                           .largest = 57344,
                           .overflowed = 65536};
    case KERN_F16: return (code_type){.largest = 65504, .overflowed = INFINITY};
    case KERN_BF16: return (code_type){.largest = 0x1.fep127F, .overflowed = INFINITY};
    default: return (code_type){.largest = FLT_MAX, .overflowed = INFINITY};
    }
}

static kern_status run(kern_context *ctx, kerni_map_job job, const kerni_float_map *map)
{
    job.src_type = kerni_is_float(job.src_type) ? job.src_type : KERN_U8;
    job.dst_type = kerni_is_float(job.dst_type) ? job.dst_type : KERN_U8;
    job.floats = *map;
    return KERNI_KERNEL(ctx, map_floats)(ctx, &job);
}

kern_status kerni_convert_fp8(kern_context *ctx, const kerni_map_job *job)
{
    const code_type to = standard_type(job->dst_type);
    const kerni_float_map map = {.from = standard_type(job->src_type).format,
                                 .to = to.format,
                                 .limit = job->dst_type == KERN_F8_E4M3FN ? to.largest : to.overflowed};
    kerni_map_job unscaled = *job;
    unscaled.params.scale = 1;
    return run(ctx, unscaled, &map);
}

static kern_status check_code_type(const char *name, kern_dtype type, const kern_float_qparams *p,
                                   code_type *codes)
{
    if (type != KERN_U8) {
        KERNI_REQUIRE(kerni_is_fp8(type) || type == KERN_F16 || type == KERN_BF16,
                      "%s must be f8_e4m3fn, f8_e5m2, f16, bf16 or u8, not %s", name, kerni_dtype_name(type));
        KERNI_REQUIRE(p->exponent_bits == 0 && p->exponent_bias == 0,
                      "params->exponent_bits and exponent_bias are for u8 codes, not %s",
                      kerni_dtype_name(type));
        KERNI_REQUIRE(type != KERN_F16 || p->ties != KERN_TIES_AWAY, "params->ties must not be away for f16");
        *codes = standard_type(type);
        return KERN_OK;
    }
    KERNI_REQUIRE(p->exponent_bits >= 1 && p->exponent_bits <= MOST_EXPONENT_BITS,
                  "params->exponent_bits must be in [1, %d] for u8 codes, not %d", MOST_EXPONENT_BITS,
                  p->exponent_bits);
    KERNI_REQUIRE(p->exponent_bias >= 0 && p->exponent_bias <= MOST_EXPONENT_BIAS,
                  "params->exponent_bias must be in [0, %d], not %d", MOST_EXPONENT_BIAS, p->exponent_bias);
    KERNI_REQUIRE(p->overflow == KERN_OVERFLOW_SATURATES,
                  "params->overflow must saturate for u8 codes, which have no infinity or NaN");
    const int32_t mantissa_bits = 7 - p->exponent_bits,
                  top_exponent = (1 << p->exponent_bits) - 1 - p->exponent_bias;
    *codes = (code_type){{.mantissa_bits = mantissa_bits, .exponent_bias = p->exponent_bias},
                         .largest = ldexpf((float)((2 << mantissa_bits) - 1), top_exponent - mantissa_bits)};
    return KERN_OK;
}

/* Checks all but the type of the values, and completes the job. */
static kern_status check_call(const char *code_name, int64_t outer, int64_t channels, int64_t inner,
                              const kern_float_qparams *params, kerni_map_job *job, kern_float_qparams *p,
                              code_type *codes)
{
    KERNI_TRY(kerni_check_shape(outer, channels, inner, &job->shape));
    KERNI_REQUIRE(params, "params must not be NULL");
    KERNI_TRY(kerni_read_sized("params", params, p, sizeof *p));
    KERNI_REQUIRE_UNSET("params", p->reserved);
    KERNI_REQUIRE_ENUM("params->use", p->use, KERN_SCALE_MULTIPLIES);
    KERNI_REQUIRE_ENUM("params->overflow", p->overflow, KERN_OVERFLOW_SHOWS);
    KERNI_REQUIRE_ENUM("params->ties", p->ties, KERN_TIES_AWAY);
    KERNI_TRY(check_code_type(code_name, job->code_type, p, codes));
    KERNI_REQUIRE(p->largest >= 0 && p->largest <= codes->largest,
                  "params->largest must be in [0, %g], not %g", codes->largest, p->largest);
    KERNI_REQUIRE(p->largest == 0 || p->overflow == KERN_OVERFLOW_SATURATES,
                  "params->largest must be 0 unless overflow saturates");
    if (p->scales)
        KERNI_REQUIRE(p->scale == 0, "params->scale must be 0 beside params->scales, not %g", p->scale);
    else if (channels > 0)
        KERNI_REQUIRE(kerni_scale_is_valid(p->scale), "params->scale must be " KERNI_SCALE_RULE ", not %g",
                      p->scale);
    job->scales = p->scales;
    job->params.scale = p->scale;
    if (!p->scales)
        job->shape = (kerni_shape){1, 1, kerni_elements(job->shape)};
    return kerni_check_map_arrays(job, "dst");
}

kern_status kern_float_quantize(kern_context *ctx, kern_dtype src_type, const void *src, kern_dtype dst_type,
                                void *dst, int64_t outer, int64_t channels, int64_t inner,
                                const kern_float_qparams *params)
{
    KERNI_LOG(kern_float_quantize, ctx, src_type, src, dst_type, dst, outer, channels, inner, params);
    KERNI_REQUIRE_FLOAT(src_type);
    kerni_map_job job = kerni_map(src_type, src, dst_type, dst, dst_type);
    kern_float_qparams p;
    code_type codes;
    KERNI_TRY(check_call("dst_type", outer, channels, inner, params, &job, &p, &codes));
    const float largest = p.largest > 0 ? p.largest : codes.largest;
    const kerni_float_map map = {.to = codes.format,
                                 .divides = p.use == KERN_SCALE_DIVIDES && p.scale != 1,
                                 .ties_away = p.ties == KERN_TIES_AWAY,
                                 .limit = p.overflow == KERN_OVERFLOW_SHOWS ? codes.overflowed : largest};
    return run(ctx, job, &map);
}

kern_status kern_float_dequantize(kern_context *ctx, kern_dtype src_type, const void *src,
                                  kern_dtype dst_type, void *dst, int64_t outer, int64_t channels,
                                  int64_t inner, const kern_float_qparams *params)
{
    KERNI_LOG(kern_float_dequantize, ctx, src_type, src, dst_type, dst, outer, channels, inner, params);
    KERNI_REQUIRE_FLOAT(dst_type);
    kerni_map_job job = kerni_map(src_type, src, dst_type, dst, src_type);
    kern_float_qparams p;
    code_type codes;
    KERNI_TRY(check_call("src_type", outer, channels, inner, params, &job, &p, &codes));
    const kerni_float_map map = {
        .from = codes.format, .divides = p.use == KERN_SCALE_MULTIPLIES && p.scale != 1, .limit = INFINITY};
    return run(ctx, job, &map);
}
