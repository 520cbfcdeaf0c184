/* Scales values of one float type, of any size, and rounds them to another. */
#include "cpu/quantize/floats/codes.h"
#include "cpu/quantize/floats/kernels.h"
#include "cpu/quantize/map_loop.h"
#include "cpu/vec/fp8_loads.h"

VEC_INLINE floats load_small_floats(kerni_small_float from, const block_task *task)
{
    enum { F16_EXPONENT_BIAS = 15 };
    ints padded;
    const char *src = whole_block(task->src, 1, task->count, &padded);
    floats x;
    if (from.standard == KERN_F8_E5M2) {
        EACH_VECTOR (k)
            x.v[k] = vf32_load_fp8_as_f16(KERN_F8_E5M2, src + k * VEC_LANES);
    } else if (from.standard == KERN_F8_E4M3FN) {
        EACH_VECTOR (k)
            x.v[k] = vf32_mul(vf32_load_fp8_as_f16(KERN_F8_E4M3FN, src + k * VEC_LANES), vf32_splat(256));
    } else if (from.mantissa_bits == 3) {
        const vint rebias = vint_splat(kerni_power_of_two_bits(F16_EXPONENT_BIAS - from.exponent_bias));
        EACH_VECTOR (k)
            x.v[k] = vf32_mul(vf32_load_hfp8_e4m3(src + k * VEC_LANES), vf32_from_bits(rebias));
    } else {
        EACH_VECTOR (k)
            x.v[k] = small_float_decode(from.mantissa_bits, from.exponent_bias, 8,
                                        vint_load_widened(KERN_U8, src + k * VEC_LANES));
    }
    return x;
}

VEC_INLINE vint encode(const kerni_float_map *map, vf32 x)
{
    return small_float_encode(map->to.mantissa_bits, map->to.exponent_bias, map->limit, map->ties_away, x);
}

/* Replaces the codes of the block's NaNs. */
VEC_INLINE vint with_nans(const kerni_float_map *map, floats x, vint codes)
{
    ints is_number, nan;
    EACH_VECTOR (k) {
        is_number.v[k] = vint_where_le(x.v[k], x.v[k], vint_splat(-1));
        nan.v[k] = map->to.standard ? vint_splat(FP8_NAN) : encode(map, vf32_splat(map->limit));
    }
    const vint nans = bytes_of_block(KERN_U8, nan);
    return vint_xor(nans, vint_and(vint_xor(nans, codes), bytes_of_block(KERN_I8, is_number)));
}

VEC_INLINE void store_small_floats(const kerni_float_map *map, destination to, floats x)
{
    ints magnitudes;
    EACH_VECTOR (k)
        magnitudes.v[k] = encode(map, x.v[k]);
    vint codes =
        vint_or(bytes_of_block(KERN_U8, magnitudes), vint_and(signs_of_block(x), vint_splat_byte(0x80)));
    if (__builtin_expect(vf32_any_nan(x.v[0], x.v[1], x.v[2], x.v[3]), 0))
        codes = with_nans(map, x, codes);
    store_packed(to, 1, (ints){{codes}});
}

VEC_INLINE void map_block(map_variant variant, const block_task *task)
{
    const kerni_float_map *map = &task->job->floats;
    floats x = variant.src_type == KERN_U8 ? load_small_floats(map->from, task)
                                           : load_floats(variant.src_type, task->src, task->count);
    if (map->divides) {
        EACH_VECTOR (k)
            x.v[k] = vf32_div(x.v[k], task->params.scale.v[k]);
    } else {
        EACH_VECTOR (k)
            x.v[k] = vf32_mul(x.v[k], task->params.scale.v[k]);
    }
    if (variant.dst_type == KERN_U8) {
        store_small_floats(map, task->dst, x);
        return;
    }
    if (variant.dst_type != KERN_F32 && variant.src_type != KERN_U8)
        EACH_VECTOR (k)
            x.v[k] = limit_magnitude(map->limit, map->ties_away, x.v[k]);
    store_floats(variant.dst_type, task->dst, x);
}

/* Short rows take the general loop. */
VEC_INLINE bool map_common_variants(tile_task task)
{
    return !task.is_short && (map_if_types(KERN_F32, KERN_U8, task) || map_if_types(KERN_U8, KERN_F32, task));
}

void VEC_KERNEL(map_floats)(const kerni_map_job *job, const kerni_tile *tile, const kerni_columns *columns,
                            bool stream)
{
    map_tile(job, tile, columns, stream);
}
