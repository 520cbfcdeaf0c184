/* Turns sums of codes into f32 for a tile in which some row has extras. output_stage.h has the formula. */
#include "cpu/linear/output_stage.h"

enum { MOST_VECTORS = 4 };

/* How the weights of one input are picked from the k-groups. */
typedef enum picking {
    BY_SHIFTS,
    BY_DOT,   /* a dot product with a single 1 does so in one instruction, and subtracts the zero point too */
    IN_NARROW /* a "vector" is then a single column, in every lane */
} picking;

/* Some vectors of columns, and what every row needs of them. */
typedef struct column_group {
    int64_t first, count; /* the first column, and how many of the last vector's lanes are columns */
    const char *weights;  /* the first column's first k-group */
    int64_t strip_bytes;
    vint minus_zero_points[MOST_VECTORS];
    vf32 scales[MOST_VECTORS], bias[MOST_VECTORS];
} column_group;

VEC_INLINE vint load_at(picking how, const void *array, int64_t column)
{
    return how == IN_NARROW ? splat_lane(array, column) : vint_load((const char *)array + 4 * column);
}

/* Returns w - zB for an input and the group's `v`-th vector. */
VEC_INLINE vint pick_weights(picking how, const column_group *group, int64_t v, uint64_t input)
{
    enum { STRIP_VECTORS = KERNI_STRIP_OUTPUTS / VEC_LANES };
    static const int32_t ones[KERNI_CODE_K_GROUP] = {1, 1 << 8, 1 << 16, 1 << 24};
    if (how == IN_NARROW)
        return vint_add(group->minus_zero_points[v], vint_splat(((const int8_t *)group->weights)[input]));
    const uint64_t place = input % KERNI_CODE_K_GROUP;
    const vint k_groups = vint_load(group->weights + (input - place) * KERNI_STRIP_OUTPUTS +
                                    v / STRIP_VECTORS * group->strip_bytes + v % STRIP_VECTORS * VEC_BYTES);
    if (how == BY_DOT)
        return vint_dot_quads(group->minus_zero_points[v], vint_splat(ones[place]), k_groups);
    return vint_add(group->minus_zero_points[v],
                    vint_shift_right(vint_shift_left(k_groups, 24 - 8 * (int)place), 24));
}

/* Replaces a row's `u`, which is t * sA, by its results before ReLU. */
VEC_INLINE void finish_row(picking how, int vectors, const column_group *group, const int32_t *weight_sums,
                           const kerni_row_extras *extras, vf32 *u)
{
    for (int64_t i = 0; i < extras->count; i++) {
        const kerni_outlier outlier = extras->outliers[i];
        EACH_OF_ROW (v, vectors)
            u[v] = vf32_fma(vf32_from_i32(pick_weights(how, group, v, (uint32_t)outlier.input)),
                            vf32_splat(outlier.value), u[v]);
    }
    if (__builtin_expect(extras->has_only_outliers, 1)) {
        EACH_OF_ROW (v, vectors)
            u[v] = vf32_fma(u[v], group->scales[v], group->bias[v]);
        return;
    }
    EACH_OF_ROW (v, vectors) {
        const vf32 sums = vf32_from_i32(load_at(how, weight_sums, group->first + v * VEC_LANES));
        u[v] = vf32_fma(vf32_fma(sums, vf32_splat(extras->offset), u[v]),
                        product_of_scales(vf32_splat(extras->unit), group->scales[v]), group->bias[v]);
    }
}

/* Finishes every row's `vectors` vectors from `column` on, which is a multiple of their width. */
VEC_INLINE void finish_columns(picking how, int vectors, const kerni_tile_output *out, int rows,
                               const int32_t *sums, int64_t sums_stride, int64_t column)
{
    static const kerni_row_extras none = {.unit = 1, .has_only_outliers = true};
    const kerni_output_panel *panel = out->panel;
    const int64_t strip_outputs = how == IN_NARROW ? 1 : KERNI_STRIP_OUTPUTS, dst_stride = out->dst_stride;
    const bool has_relu = panel->has_relu;
    column_group group;
    group.first = column;
    group.count = vectors > 1 ? VEC_LANES : panel->columns - column;
    group.strip_bytes = panel->stage->weights->strip_bytes;
    group.weights = panel->strips + column / strip_outputs * group.strip_bytes +
                    column % strip_outputs * KERNI_CODE_K_GROUP;
    EACH_OF_ROW (v, vectors) {
        const vint zero_points = load_at(how, panel->zero_points, column + v * VEC_LANES);
        group.minus_zero_points[v] = vint_sub(vint_splat(0), zero_points);
        group.scales[v] = vf32_from_bits(load_at(how, panel->scales, column + v * VEC_LANES));
        group.bias[v] = vf32_from_bits(load_at(how, panel->bias, column + v * VEC_LANES));
    }
    char *to = out->dst + 4 * column;
    for (const kerni_row_terms *row = out->rows, *end = row + rows; row < end;
         row++, sums += sums_stride, to += dst_stride) {
        vf32 u[MOST_VECTORS];
        EACH_OF_ROW (v, vectors)
            u[v] =
                vf32_mul(vf32_from_i32(load_at(how, sums, column + v * VEC_LANES)), vf32_splat(row->scale));
        finish_row(how, vectors, &group, panel->sums, row->extras ? row->extras : &none, u);
        if (has_relu)
            EACH_OF_ROW (v, vectors)
                u[v] = vf32_zero_up_to(u[v], vf32_splat(0));
        EACH_OF_ROW (v, vectors)
            if (how == IN_NARROW)
                vint_store_front(to, vf32_bits(u[v]), 4);
            else
                vint_store_up_to(to + v * VEC_BYTES, vf32_bits(u[v]), 4 * group.count);
    }
}

KERNI_NOINLINE void finish_narrow(const kerni_tile_output *out, int rows, const int32_t *sums,
                                  int64_t sums_stride)
{
    for (int64_t column = 0; column < out->panel->columns; column++)
        finish_columns(IN_NARROW, 1, out, rows, sums, sums_stride, column);
}

VEC_INLINE void finish_panel(picking how, const kerni_tile_output *out, int rows, const int32_t *sums,
                             int64_t sums_stride)
{
    if (out->panel->stage->weights->strip_outputs == 1) {
        finish_narrow(out, rows, sums, sums_stride);
        return;
    }
    const int64_t columns = out->panel->columns;
    int64_t column = 0;
    for (; column + MOST_VECTORS * VEC_LANES <= columns; column += MOST_VECTORS * VEC_LANES)
        finish_columns(how, MOST_VECTORS, out, rows, sums, sums_stride, column);
    for (; column < columns; column += VEC_LANES)
        finish_columns(how, 1, out, rows, sums, sums_stride, column);
}

void VEC_KERNEL(add_extras)(const kerni_tile_output *out, int rows, const int32_t *sums, int64_t sums_stride)
{
    finish_panel(BY_SHIFTS, out, rows, sums, sums_stride);
}

#ifdef VEC_DOT_KERNEL
void VEC_DOT_KERNEL(add_extras)(const kerni_tile_output *out, int rows, const int32_t *sums,
                                int64_t sums_stride)
{
    finish_panel(BY_DOT, out, rows, sums, sums_stride);
}
#endif
