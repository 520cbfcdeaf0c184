/* Turns sums of codes into f32 for a tile in which some row has extras. output_stage.h has the formula. */
#include "cpu/linear/output_stage.h"
#include "cpu/vec/bytes.h"

enum { MOST_VECTORS = 4 };

/* One row's part of a tile. The arrays start at the panel's first column. */
typedef struct row_work {
    const char *strips;
    int64_t strip_bytes;
    const int32_t *weight_sums, *zero_points;
    const float *scales, *bias;
    vf32 limit, row_scale;
    const kerni_row_extras *extras;
    const int32_t *sums;
    char *dst;
} row_work;

/* In the narrow form, a "vector" is a single column in every lane. */
VEC_INLINE vint load_at(bool is_narrow, const void *array, int64_t column)
{
    return is_narrow ? splat_lane(array, column) : vint_load((const char *)array + 4 * column);
}

/* Loads the codes that an input has for the `v`-th vector of outputs from `first`, which is the first one's
 * k-group 0. */
VEC_INLINE vint load_codes(bool is_narrow, const char *first, int64_t strip_bytes, int64_t v, uint64_t input)
{
    enum { STRIP_VECTORS = KERNI_STRIP_OUTPUTS / VEC_LANES };
    if (is_narrow)
        return vint_splat(((const int8_t *)first)[input]);
    const char *k_groups = first + input / KERNI_CODE_K_GROUP * KERNI_CODE_K_GROUP * KERNI_STRIP_OUTPUTS +
                           v / STRIP_VECTORS * strip_bytes + v % STRIP_VECTORS * VEC_BYTES;
    return vint_byte_of_lanes(vint_load(k_groups), (int)(input % KERNI_CODE_K_GROUP));
}

/* Finishes `vectors` vectors from `column` on, which is a multiple of their width, and stores `count` results
 * of each. */
VEC_INLINE void finish_vectors(bool is_narrow, bool has_zero_points, int vectors, const row_work *row,
                               int64_t column, int64_t count)
{
    const uint64_t strip_outputs = is_narrow ? 1 : KERNI_STRIP_OUTPUTS;
    const char *first =
        row->strips + column / strip_outputs * row->strip_bytes + column % strip_outputs * KERNI_CODE_K_GROUP;
    const kerni_row_extras *extras = row->extras;
    vf32 u[MOST_VECTORS], scales[MOST_VECTORS];
    EACH_OF_ROW (v, vectors)
        u[v] = vf32_mul(vf32_from_i32(load_at(is_narrow, row->sums, column + v * VEC_LANES)), row->row_scale);
    for (int64_t i = 0; i < extras->count; i++) {
        const kerni_outlier outlier = extras->outliers[i];
        EACH_OF_ROW (v, vectors) {
            vint w = load_codes(is_narrow, first, row->strip_bytes, v, (uint32_t)outlier.input);
            if (has_zero_points)
                w = vint_sub(w, load_at(is_narrow, row->zero_points, column + v * VEC_LANES));
            u[v] = vf32_fma(vf32_from_i32(w), vf32_splat(outlier.value), u[v]);
        }
    }
    if (__builtin_expect(extras->offset != 0, 0))
        EACH_OF_ROW (v, vectors)
            u[v] = vf32_fma(vf32_from_i32(load_at(is_narrow, row->weight_sums, column + v * VEC_LANES)),
                            vf32_splat(extras->offset), u[v]);
    EACH_OF_ROW (v, vectors)
        scales[v] = vf32_from_bits(load_at(is_narrow, row->scales, column + v * VEC_LANES));
    if (__builtin_expect(extras->unit != 1, 0))
        EACH_OF_ROW (v, vectors)
            scales[v] = product_of_scales(vf32_splat(extras->unit), scales[v]);
    EACH_OF_ROW (v, vectors) {
        const vf32 bias = vf32_from_bits(load_at(is_narrow, row->bias, column + v * VEC_LANES));
        const vint y = scale_to_f32(u[v], scales[v], bias, row->limit);
        char *to = row->dst + 4 * (column + v * VEC_LANES);
        if (is_narrow)
            vint_store_front(to, y, 4);
        else
            vint_store_up_to(to, y, 4 * count);
    }
}

VEC_INLINE void finish_rows(bool is_narrow, bool has_zero_points, const kerni_tile_output *out, int rows,
                            const int32_t *sums, int64_t sums_stride)
{
    static const kerni_row_extras none = {.unit = 1};
    const kerni_output_panel *panel = out->panel;
    const int64_t columns = panel->columns, dst_stride = out->dst_stride;
    const kerni_row_terms *terms = out->rows;
    row_work row = {.strips = panel->strips,
                    .strip_bytes = panel->stage->weights->strip_bytes,
                    .weight_sums = panel->sums,
                    .zero_points = panel->zero_points,
                    .scales = panel->scales,
                    .bias = panel->bias,
                    .limit = relu_limit(panel),
                    .sums = sums,
                    .dst = out->dst};
    for (int r = 0; r < rows; r++, row.sums += sums_stride, row.dst += dst_stride) {
        row.row_scale = vf32_splat(terms[r].scale);
        row.extras = terms[r].extras ? terms[r].extras : &none;
        int64_t column = 0;
        for (; !is_narrow && column + MOST_VECTORS * VEC_LANES <= columns; column += MOST_VECTORS * VEC_LANES)
            finish_vectors(false, has_zero_points, MOST_VECTORS, &row, column, VEC_LANES);
        for (; column < columns; column += is_narrow ? 1 : VEC_LANES)
            finish_vectors(is_narrow, has_zero_points, 1, &row, column, columns - column);
    }
}

void VEC_KERNEL(add_extras)(const kerni_tile_output *out, int rows, const int32_t *sums, int64_t sums_stride)
{
    if (out->panel->stage->weights->strip_outputs == 1)
        finish_rows(true, true, out, rows, sums, sums_stride);
    else if (out->panel->has_zero_points)
        finish_rows(false, true, out, rows, sums, sums_stride);
    else
        finish_rows(false, false, out, rows, sums, sums_stride);
}
