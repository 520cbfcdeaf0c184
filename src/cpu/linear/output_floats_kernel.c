/* The end of the output stage for results that are already f32 in memory. See kernels.h. */
#include "cpu/linear/output_stage.h"
#include "cpu/vec/formulas.h"

/* What turns f32 into codes. */
typedef struct quantizer {
    vf32 inverse_scale, most;
    kerni_code_limits limits;
} quantizer;

/* Writes the `count` results of a row from `column` on. `codes` is NULL for a dst of f32. */
VEC_INLINE void write_vector(kern_activation activation, const quantizer *codes, const float *values,
                             const float *bias, char *dst, int64_t column, int64_t count)
{
    vf32 y = vf32_from_bits(vint_load_up_to(values + column, 4 * count));
    if (bias)
        y = vf32_add(y, vf32_from_bits(vint_load_up_to(bias + column, 4 * count)));
    y = kerni_activation_of(activation, y);
    if (!codes) {
        vint_store_up_to(dst + 4 * column, vf32_bits(y), 4 * count);
        return;
    }
    const vint steps = vf32_to_i32(vf32_at_most(vf32_mul(y, codes->inverse_scale), codes->most));
    const vint bytes = narrow_codes(&steps, 1, codes->limits);
    if (count == VEC_LANES)
        vint_store_front(dst + column, bytes, VEC_LANES);
    else
        vint_store_part(dst + column, bytes, count);
}

VEC_INLINE void write_rows(kern_activation activation, const quantizer *codes, kerni_float_tile tile)
{
    for (int64_t r = 0; r < tile.rows; r++, tile.values += tile.stride, tile.dst += tile.dst_stride) {
        int64_t column = 0;
        for (; column + VEC_LANES <= tile.columns; column += VEC_LANES)
            write_vector(activation, codes, tile.values, tile.bias, tile.dst, column, VEC_LANES);
        if (column < tile.columns)
            write_vector(activation, codes, tile.values, tile.bias, tile.dst, column, tile.columns - column);
    }
}

/* Each activation gets a loop of its own, which keeps its constants in registers. */
VEC_INLINE void write_activated(kern_activation activation, const quantizer *codes, kerni_float_tile tile)
{
    switch (activation) {
    case KERN_ACTIVATION_NONE: write_rows(KERN_ACTIVATION_NONE, codes, tile); break;
    case KERN_ACTIVATION_RELU: write_rows(KERN_ACTIVATION_RELU, codes, tile); break;
    case KERN_ACTIVATION_GELU: write_rows(KERN_ACTIVATION_GELU, codes, tile); break;
    case KERN_ACTIVATION_GELU_TANH: write_rows(KERN_ACTIVATION_GELU_TANH, codes, tile); break;
    case KERN_ACTIVATION_SILU: write_rows(KERN_ACTIVATION_SILU, codes, tile); break;
    }
}

void VEC_KERNEL(write_floats)(kerni_float_output output, const kerni_float_tile *tile)
{
    if (output.type == KERN_F32) {
        write_activated(output.activation, NULL, *tile);
        return;
    }
    const kerni_code_limits limits = limits_of(output.type, output.codes);
    const quantizer codes = {.inverse_scale = vf32_splat(1 / output.codes->scale),
                             .most = vf32_splat(limits.most),
                             .limits = limits};
    write_activated(output.activation, &codes, *tile);
}

VEC_INLINE void add_rows(kern_dtype type, kerni_addend addend, int64_t rows, int64_t columns, float *values,
                         int64_t stride)
{
    const int64_t size = kerni_dtype_size(type);
    const vint zero_point = vint_splat(type == KERN_F32 ? 0 : addend.codes->zero_point);
    const vf32 scale = vf32_splat(type == KERN_F32 ? 1 : addend.codes->scale);
    for (int64_t r = 0; r < rows; r++, values += stride, addend.data += addend.stride)
        for (int64_t column = 0; column < columns; column += VEC_LANES) {
            const void *from = addend.data + column * size;
            vint last;
            if (columns - column < VEC_LANES) {
                last = vint_load_part(from, (columns - column) * size);
                from = &last;
            }
            const vf32 y = vf32_load(values + column);
            vf32_store(
                values + column,
                type == KERN_F32
                    ? vf32_add(y, vf32_from_bits(vint_load(from)))
                    : vf32_fma(vf32_from_i32(vint_sub(vint_load_widened(type, from), zero_point)), scale, y));
        }
}

void VEC_KERNEL(add_rows)(const kerni_addend *addend, int64_t rows, int64_t columns, float *values,
                          int64_t stride)
{
    if (addend->type == KERN_F32)
        add_rows(KERN_F32, *addend, rows, columns, values, stride);
    else if (addend->type == KERN_U8)
        add_rows(KERN_U8, *addend, rows, columns, values, stride);
    else
        add_rows(KERN_I8, *addend, rows, columns, values, stride);
}
