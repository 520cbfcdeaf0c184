/* MX4, in groups of any even size. */
#include "cpu/quantize/extremes.h"
#include "cpu/quantize/floats/codes.h"
#include "cpu/quantize/floats/kernels.h"

/* ---- Quantizing ----
 *
 * A batch of groups stays in L1 for four steps. It gets its scales, with a lane for each group. Each value
 * gets a copy of its factor. All values are encoded as one run, whatever the size of a group. Then the codes
 * are dealt out between the scales. */

enum { BATCH_VALUES = KERNI_MX4_LARGEST_GROUP, BATCH_GROUPS = 64 };

typedef struct batch {
    _Alignas(KERNI_LINE) float group_factors[BATCH_GROUPS];
    int32_t scale_bytes[BATCH_GROUPS];
    float factors[BATCH_VALUES + BLOCK];
    char codes[(BATCH_VALUES + BLOCK) / 2];
} batch;

/* The larger magnitude of a group's signed and unsigned maximum is its largest, whatever its signs. */
VEC_INLINE void find_scales(int64_t size, const kerni_mx4_job *job, const char *src, int64_t groups, batch *b)
{
    const kern_dtype type = size == 4 ? KERN_F32 : job->type;
    const short_rows rows = {
        .x = src, .count = groups, .bytes = job->group_size * size, .stride = job->group_size * size};
    const int64_t at_once = VEC_BYTES / size;
    for (int64_t first = 0; first < groups; first += at_once) {
        const extremes e = extremes_of_rows(size, &rows, first, false);
        UNROLL
        for (int64_t i = 0; i < at_once; i += VEC_LANES) {
            const vint largest =
                vint_max_signed(4, vf32_magnitude(vf32_load_as(type, (const char *)&e.signed_max + i * size)),
                                vf32_magnitude(vf32_load_as(type, (const char *)&e.unsigned_max + i * size)));
            const vint bytes = mx4_scale_byte(job->exponent_rounding, largest);
            vint_store(b->scale_bytes + first + i, bytes);
            vf32_store(b->group_factors + first + i, mx4_inverse_scale(bytes));
        }
    }
}

/* A group's last vector may spill onto the next group, which then overwrites it. */
VEC_INLINE void spread_factors(int64_t group_size, int64_t groups, batch *b)
{
    for (int64_t g = 0; g < groups; g++) {
        // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): it misses that vector stores filled the batch
        const vf32 factor = vf32_splat(b->group_factors[g]);
        for (int64_t i = 0; i < group_size; i += VEC_LANES)
            vf32_store(b->factors + g * group_size + i, factor);
    }
    EACH_VECTOR (k)
        vf32_store(b->factors + groups * group_size + k * VEC_LANES, vf32_splat(0));
}

VEC_INLINE void encode_block(kern_dtype type, bool ties_away, const char *src, int64_t first, int64_t count,
                             batch *b)
{
    const floats x = load_floats(type, src + first * kerni_dtype_size(type), count);
    ints magnitudes;
    EACH_VECTOR (k)
        magnitudes.v[k] =
            mx4_encode(ties_away, vf32_mul(x.v[k], vf32_load(b->factors + first + k * VEC_LANES)));
    const vint signs = vint_and(vint_shift_right(signs_of_block(x), 8 - MX4_BITS), vint_splat_byte(0x08));
    vint_store_front(b->codes + first / 2,
                     vint_squeeze(MX4_BITS, vint_or(bytes_of_block(KERN_U8, magnitudes), signs)), BLOCK / 2);
}

VEC_INLINE void encode_values(kern_dtype type, bool ties_away, const char *src, int64_t n, batch *b)
{
    int64_t first = 0;
    for (; first + BLOCK <= n; first += BLOCK)
        encode_block(type, ties_away, src, first, BLOCK, b);
    if (first < n)
        encode_block(type, ties_away, src, first, (n - first) & (BLOCK - 1), b);
}

VEC_INLINE void write_groups(int64_t group_size, int64_t groups, const batch *b, char *dst)
{
    const int64_t code_bytes = group_size / 2;
    for (int64_t g = 0; g < groups; g++, dst += code_bytes + 1) {
        memcpy(dst, b->codes + g * code_bytes, (size_t)code_bytes);
        if (__builtin_expect(b->scale_bytes[g] == MX4_NAN, 0))
            memset(dst, 0, (size_t)code_bytes);
        dst[code_bytes] = (char)b->scale_bytes[g];
    }
}

/* The usual sizes get loops of their own, which have no inner loop and no call. */
#define WITH_CONSTANT_GROUP_SIZE(function, group_size, ...)                                                  \
    do {                                                                                                     \
        switch (VEC_LANES > 1 ? (group_size) : 0) {                                                          \
        case 8: function(8, __VA_ARGS__); break;                                                             \
        case 16: function(16, __VA_ARGS__); break;                                                           \
        case 32: function(32, __VA_ARGS__); break;                                                           \
        default: function(group_size, __VA_ARGS__); break;                                                   \
        }                                                                                                    \
    } while (0)

KERNI_NOINLINE void quantize_batch(const kerni_mx4_job *job, const char *src, char *dst, int64_t groups)
{
    const int64_t n = groups * job->group_size;
    batch b;
    if (job->type == KERN_F32)
        find_scales(4, job, src, groups, &b);
    else
        find_scales(2, job, src, groups, &b);
    WITH_CONSTANT_GROUP_SIZE(spread_factors, job->group_size, groups, &b);
    if (job->type == KERN_F32)
        encode_values(KERN_F32, job->ties_away, src, n, &b);
    else
        encode_values(job->type, job->ties_away, src, n, &b);
    WITH_CONSTANT_GROUP_SIZE(write_groups, job->group_size, groups, &b, dst);
}

void VEC_KERNEL(mx4_quantize)(const kerni_mx4_job *job, const char *src, char *dst, int64_t n, bool cold)
{
#ifdef VEC_HALF_WIDTH_KERNEL
    if (job->group_size * kerni_dtype_size(job->type) < VEC_BYTES) {
        VEC_HALF_WIDTH_KERNEL(mx4_quantize)(job, src, dst, n, cold);
        return;
    }
#endif
    (void)cold; /* its output is too small to stream */
    const int64_t size = kerni_dtype_size(job->type), whole = n / job->group_size, rest = n % job->group_size;
    const int64_t batch_groups = kerni_min(BATCH_VALUES / job->group_size, BATCH_GROUPS);
    const int64_t src_step = job->group_size * size, dst_step = kerni_mx4_group_bytes(job->group_size);
    for (int64_t g = 0; g < whole; g += batch_groups)
        quantize_batch(job, src + g * src_step, dst + g * dst_step, kerni_min(batch_groups, whole - g));
    if (rest > 0) {
        char padded[4 * KERNI_MX4_LARGEST_GROUP];
        memset(padded, 0, (size_t)src_step);
        memcpy(padded, src + whole * src_step, (size_t)(rest * size));
        quantize_batch(job, padded, dst + whole * dst_step, 1);
    }
}

/* ---- Dequantizing ---- */

/* The values of all codes, or on a tier of 8 lanes of those without a sign. */
VEC_INLINE vf32 code_values(void) { return mx4_decode(vint_lane_numbers()); }

VEC_INLINE vf32 decode(const char *codes, int64_t first, vf32 first_factor, vf32 second_factor)
{
    const vint fields = vint_load_fields(MX4_BITS, codes, first);
    if (VEC_LANES < 8)
        return vf32_mul(vf32_mul(mx4_decode(fields), first_factor), second_factor);
    const vf32 x = vf32_look_up(vf32_mul(vf32_mul(code_values(), first_factor), second_factor), fields);
    if (VEC_LANES == 16)
        return x;
    const vint sign = vint_and(vint_shift_left(fields, 32 - MX4_BITS), vint_splat(INT32_MIN));
    return vf32_from_bits(vint_or(vf32_bits(x), sign));
}

/* It reads and writes whole vectors, so the last group may overrun both arrays by less than a vector. */
VEC_INLINE void decode_groups(int64_t group_size, kern_dtype type, const char *src, char *dst, int64_t groups,
                              bool stream)
{
    const int64_t size = kerni_dtype_size(type);
    for (int64_t g = 0; g < groups; g++, src += kerni_mx4_group_bytes(group_size), dst += group_size * size) {
        const uint8_t byte = (uint8_t)src[group_size / 2];
        const vf32 first = vf32_splat(kerni_mx4_first_factor(byte)),
                   second = vf32_splat(kerni_mx4_second_factor(byte));
        for (int64_t i = 0; i < group_size; i += VEC_LANES) {
            const vf32 x = decode(src, i, first, second);
            if (stream)
                vint_stream(dst + i * size, vf32_bits(x));
            else if (type == KERN_F32)
                vint_store(dst + i * size, vf32_bits(x));
            else if (type == KERN_F16)
                vf32_store_f16(dst + i * size, x);
            else
                vint_store_front(dst + i * size, vf32_to_bf16(x, x), VEC_BYTES / 2);
        }
    }
}

KERNI_NOINLINE void dequantize_groups(const kerni_mx4_job *job, const char *src, char *dst, int64_t groups,
                                      bool stream)
{
    if (job->type == KERN_F32)
        WITH_CONSTANT_GROUP_SIZE(decode_groups, job->group_size, KERN_F32, src, dst, groups, stream);
    else
        WITH_CONSTANT_GROUP_SIZE(decode_groups, job->group_size, job->type, src, dst, groups, false);
}

void VEC_KERNEL(mx4_dequantize)(const kerni_mx4_job *job, const char *src, char *dst, int64_t n, bool cold)
{
#ifdef VEC_HALF_WIDTH_KERNEL
    if (job->group_size < VEC_LANES) {
        VEC_HALF_WIDTH_KERNEL(mx4_dequantize)(job, src, dst, n, cold);
        return;
    }
#endif
    const int64_t size = kerni_dtype_size(job->type), group_size = job->group_size;
    const int64_t overrun = -group_size & (VEC_LANES - 1), direct = kerni_max(n - overrun, 0) / group_size;
    const bool stream = cold && size == 4 && overrun == 0 && kerni_bytes_to_align(dst, VEC_BYTES) == 0;
    dequantize_groups(job, src, dst, direct, stream);
    if (stream)
        vec_finish_streams();

    /* The rest has no room to overrun, and is less than a group and a vector. */
    const int64_t rest = n - direct * group_size, groups = kerni_divide_up(rest, group_size);
    if (rest == 0)
        return;
    enum { ROOM = 2 * KERNI_MX4_LARGEST_GROUP + VEC_LANES };
    const int64_t code_bytes = groups * kerni_mx4_group_bytes(group_size);
    char codes[ROOM], values[4 * ROOM];
    memcpy(codes, src + direct * kerni_mx4_group_bytes(group_size), (size_t)code_bytes);
    memset(codes + code_bytes, 0, VEC_LANES);
    dequantize_groups(job, codes, values, groups, false);
    memcpy(dst + direct * group_size * size, values, (size_t)(rest * size));
}
