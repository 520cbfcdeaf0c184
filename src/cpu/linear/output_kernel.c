/* The parts of the output stage that are outside the microkernels. output_stage.h has the formulas. */
#include "cpu/linear/output_stage.h"

/* The bias or the offsets of a panel that has none. */
static const _Alignas(KERNI_LINE) int32_t zeros[KERNI_MOST_PANEL_COLUMNS];

/* What the terms for codes depend on, apart from the row and the column. */
typedef struct code_scaling {
    float dst_scale;
    bool has_bias, is_per_output;
} code_scaling;

KERNI_INLINE code_scaling code_scaling_of(const kerni_output_stage *stage)
{
    return (code_scaling){.dst_scale = stage->codes->scale,
                          .has_bias = stage->bias != NULL,
                          .is_per_output = stage->weights->is_per_output};
}

/* Returns the terms for codes, given p and the bias. */
VEC_INLINE column_terms terms_for_codes(code_scaling scaling, vf32 p, vf32 bias)
{
    const vf32 dst_scale = vf32_splat(scaling.dst_scale), one = vf32_splat(1), most = vf32_splat(FLT_MAX);
    column_terms c = {.factor = vf32_capped(vf32_div(p, dst_scale), most),
                      .addend = bias,
                      .addend_scale = one,
                      .late_addend = vf32_splat(0)};
    if (!scaling.has_bias)
        return c;
    /* FBGEMM rounds bias / p in these two ways, and kern gives the same codes. */
    if (scaling.is_per_output)
        c.addend = vf32_div(bias, p);
    else
        c.addend_scale = vf32_div(one, p);
    const vf32 scaled_bias = vf32_mul(c.addend, c.addend_scale);
    if (__builtin_expect(vf32_all_finite(scaled_bias), 1))
        return c;
    /* In a lane where p is so small that bias / p overflows, bias / dst's scale is added after the scaling
     * instead. */
    const vint fits = vint_where_le(vf32_from_bits(vf32_magnitude(scaled_bias)), most, vint_splat(-1));
    c.addend = vf32_from_bits(vint_and(vf32_bits(c.addend), fits));
    c.addend_scale = vf32_from_bits(vint_and(vf32_bits(c.addend_scale), fits));
    c.late_addend =
        vf32_from_bits(vint_and(vf32_bits(vf32_div(bias, dst_scale)), vint_xor(fits, vint_splat(-1))));
    return c;
}

/* Loads the 4-byte entries of an optional `array` from `column` on, with zeros from `end` on. */
VEC_INLINE vint load_optional(const void *array, int64_t column, int64_t end)
{
    return array ? vint_load_up_to((const char *)array + 4 * column, 4 * (end - column)) : vint_splat(0);
}

VEC_INLINE void fill_terms(bool gives_codes, const kerni_output_stage *stage, kerni_span columns,
                           kerni_row_terms row, column_terms *c, int32_t *offsets)
{
    const kern_weights *w = stage->weights;
    const bool has_codes = w->type == KERN_I8;
    const float *scales = w->scales;
    const int32_t *sums = w->sums;
    const code_scaling scaling = gives_codes ? code_scaling_of(stage) : (code_scaling){0};
    for (int64_t column = columns.begin; column < columns.end; column += VEC_LANES, c++) {
        const vf32 bias = vf32_from_bits(load_optional(stage->bias, column, columns.end));
        const vf32 p =
            has_codes ? product_of_scales(vf32_splat(row.scale), vf32_load(scales + column)) : vf32_splat(1);
        if (gives_codes) {
            const column_terms scaled = terms_for_codes(scaling, p, bias);
            c->factor = scaled.factor;
            c->addend = scaled.addend;
            c->addend_scale = scaled.addend_scale;
            c->late_addend = scaled.late_addend;
        } else {
            c->factor = p;
            c->addend = bias;
        }
        if (has_codes)
            vint_store(offsets + (column - columns.begin),
                       vint_sub(load_optional(stage->integer_bias, column, columns.end),
                                vint_mul(vint_splat(row.zero_point), vint_load(sums + column))));
    }
}

/* Returns the bias of `columns` in whole vectors, which it copies to `room` if the last one is partial. */
static const float *padded_bias(const float *bias, kerni_span columns, float *room)
{
    if (!bias)
        return (const float *)zeros;
    if (columns.end % VEC_LANES == 0)
        return bias + columns.begin;
    for (int64_t column = columns.begin; column < columns.end; column += VEC_LANES)
        vint_store(room + (column - columns.begin), load_optional(bias, column, columns.end));
    return room;
}

KERNI_NOINLINE void prepare_terms(const kerni_output_stage *given, kerni_span columns, kerni_row_terms row,
                                  kerni_output_panel *panel)
{
    const kerni_output_stage stage = *given; /* which no store to the terms can alias */
    if (panel->result == KERNI_RESULT_CODES)
        fill_terms(true, &stage, columns, row, (column_terms *)panel->terms, panel->own_offsets);
    else
        fill_terms(false, &stage, columns, row, (column_terms *)panel->terms, panel->own_offsets);
}

/* Tests a panel of codes whose terms are ready. Each of the sum, the bias and the residual may give up to
 * 2^29 steps, so that together they stay within i32. */
KERNI_NOINLINE bool has_plain_codes(const kerni_output_panel *panel)
{
    const kerni_output_stage *stage = panel->stage;
    if (stage->type != KERN_U8 || stage->codes->qmin != 0 || stage->codes->qmax != UINT8_MAX ||
        panel->has_zero_points || (stage->bias && !stage->weights->is_per_output) ||
        (stage->residual_codes && panel->residual.factor > 0x1p21F))
        return false;
    vint largest = vint_splat(0), late = largest; /* as bits of magnitudes, among which a NaN is largest */
    for (int64_t column = 0; column < panel->columns; column += VEC_LANES) {
        const column_terms *c = terms_at(panel, column);
        const vint of_sum = vf32_magnitude(vf32_mul(c->factor, vf32_splat(0x1p31F))),
                   of_bias = vf32_magnitude(vf32_mul(c->factor, c->addend));
        largest = vint_max_signed(4, largest, vint_max_signed(4, of_sum, of_bias));
        late = vint_or(late, vf32_magnitude(c->late_addend));
    }
    int32_t largest_bits[VEC_LANES], late_bits[VEC_LANES];
    vint_store(largest_bits, largest);
    vint_store(late_bits, late);
    bool is_plain = true;
    for (int lane = 0; lane < VEC_LANES; lane++)
        is_plain &= largest_bits[lane] <= (int32_t)kerni_f32_bits(0x1p29F) && late_bits[lane] == 0;
    return is_plain;
}

void VEC_KERNEL(prepare_output)(const kerni_output_stage *stage, kerni_span columns,
                                const kerni_row_terms *row, kerni_output_panel *panel)
{
    static const kerni_row_terms left_out = {.scale = 1};
    const kern_weights *w = stage->weights;
    const bool has_codes = w->type == KERN_I8, gives_codes = stage->type == KERN_U8 || stage->type == KERN_I8;
    panel->stage = stage;
    panel->columns = columns.end - columns.begin;
    panel->element_size = gives_codes ? 1 : 4;
    panel->result = stage->is_dynamic         ? KERNI_RESULT_DYNAMIC
                    : stage->type == KERN_F32 ? KERNI_RESULT_F32
                    : !gives_codes            ? KERNI_RESULT_I32
                    : stage->rows_differ      ? KERNI_RESULT_UNSCALED
                                              : KERNI_RESULT_CODES;
    panel->has_relu = stage->has_relu && !gives_codes;
    if (gives_codes)
        panel->limits = limits_of(stage->type, stage->codes);
    if (stage->residual_codes)
        panel->residual = residual_terms_of(stage->residual_type, stage->residual_codes, stage->codes->scale);
    if (has_codes) {
        panel->rows_differ = stage->rows_differ;
        panel->has_zero_points = w->has_zero_points;
        panel->sums = w->sums + columns.begin;
        panel->zero_points = w->zero_points + columns.begin;
        panel->offsets = stage->is_dynamic ? zeros : panel->own_offsets;
    }
    if (stage->is_dynamic) {
        panel->scales = w->scales + columns.begin;
        panel->strips =
            w->strips + (columns.begin >> __builtin_ctz((unsigned)w->strip_outputs)) * w->strip_bytes;
    }
    if ((has_codes && !stage->is_dynamic) || gives_codes)
        prepare_terms(stage, columns, has_codes && !stage->rows_differ ? *row : left_out, panel);
    else
        panel->bias = padded_bias(stage->bias, columns, panel->terms);
    panel->has_plain_codes =
        stage->has_many_rows && has_codes && panel->result == KERNI_RESULT_CODES && has_plain_codes(panel);
}

/* Copies `bytes` of each row in pieces of a constant size, which is at most `bytes`. The last piece may
 * overlap the one before. */
KERNI_INLINE void copy_rows(int64_t piece, int rows, int64_t bytes, const char *from, int64_t from_stride,
                            char *to, int64_t to_stride)
{
    for (int r = 0; r < rows; r++, from += from_stride, to += to_stride) {
        for (int64_t at = 0; at + piece < bytes; at += piece)
            memcpy(to + at, from + at, (size_t)piece);
        memcpy(to + bytes - piece, from + bytes - piece, (size_t)piece);
    }
}

/* Turns `count` columns of KERNI_RESULT_UNSCALED into codes. */
KERNI_NOINLINE void write_unscaled(const kerni_tile_output *out, int rows, int64_t column, int64_t count,
                                   const char *buffer, int64_t buffer_stride)
{
    /* No store can alias these copies, so they stay in registers. */
    const kerni_tile_output own = *out;
    const kerni_code_limits limits = own.panel->limits;
    const code_scaling scaling = code_scaling_of(own.panel->stage);
    for (int64_t i = 0; i < count; i += VEC_LANES) {
        const column_terms unscaled = *terms_at(own.panel, column + i);
        const char *from = buffer + 4 * i;
        char *to = own.dst + column + i;
        for (int r = 0; r < rows; r++, from += buffer_stride, to += own.dst_stride) {
            const column_terms c = terms_for_codes(
                scaling, product_of_scales(vf32_splat(own.rows[r].scale), unscaled.factor), unscaled.addend);
            const vint codes = scale_to_codes(vf32_from_i32(vint_load(from)), &c, vf32_splat(limits.most));
            const vint bytes = narrow_codes(&codes, 1, limits);
            if (__builtin_expect(count - i >= VEC_LANES, 1))
                vint_store_front(to, bytes, VEC_LANES);
            else
                vint_store_part(to, bytes, count - i);
        }
    }
}

void VEC_KERNEL(write_deferred)(const kerni_tile_output *out, int rows, int vectors, int64_t column,
                                const char *buffer)
{
    const kerni_output_panel *panel = out->panel;
    const int64_t count = kerni_min(vectors * VEC_LANES, panel->columns - column),
                  bytes = count * panel->element_size, buffer_stride = vectors * VEC_BYTES;
    char *to = out->dst + column * panel->element_size;
    if (panel->result == KERNI_RESULT_UNSCALED)
        write_unscaled(out, rows, column, count, buffer, buffer_stride);
    else if (bytes >= 16)
        copy_rows(16, rows, bytes, buffer, buffer_stride, to, out->dst_stride);
    else if (bytes >= 4)
        copy_rows(4, rows, bytes, buffer, buffer_stride, to, out->dst_stride);
    else
        copy_rows(1, rows, bytes, buffer, buffer_stride, to, out->dst_stride);
}

/* ---- Narrow panels, with a row in each lane ---- */

/* The terms of a vector of rows. */
typedef struct row_vectors {
    vf32 scales;
    vint zero_points, sums;
} row_vectors;

/* Gathers those terms of `count` rows that the panel needs. The rest are 0. */
VEC_INLINE row_vectors gather_rows(const kerni_output_panel *panel, const kerni_row_terms *rows,
                                   int64_t count)
{
    row_vectors gathered = {vf32_splat(0), vint_splat(0), vint_splat(0)};
    if (panel->rows_differ) {
        float scales[VEC_LANES] = {0};
        int32_t zero_points[VEC_LANES] = {0};
        for (int64_t r = 0; r < count; r++) {
            scales[r] = rows[r].scale;
            zero_points[r] = rows[r].zero_point;
        }
        gathered.scales = vf32_load(scales);
        gathered.zero_points = vint_load(zero_points);
    }
    if (panel->has_zero_points) {
        int32_t sums[VEC_LANES] = {0};
        for (int64_t r = 0; r < count; r++)
            sums[r] = rows[r].sum;
        gathered.sums = vint_load(sums);
    }
    return gathered;
}

/* Returns the elements of `dst` for a vector of rows in one column. */
VEC_INLINE vint finish_column(const kerni_tile_output *out, int64_t column, const row_vectors *rows,
                              vint sums)
{
    const kerni_output_panel *panel = out->panel;
    const int64_t lane = column % VEC_LANES;
    const column_terms *all = terms_at(panel, column - lane);
    const vint zero_point_terms = vint_add(vint_mul(rows->zero_points, splat_lane(panel->sums, column)),
                                           vint_mul(rows->sums, splat_lane(panel->zero_points, column)));
    const vint t = vint_add(sums, vint_sub(splat_lane(panel->offsets, column), zero_point_terms));
    if (panel->result == KERNI_RESULT_I32 || out->leaves_sums)
        return vint_max_signed(4, t, vint_splat(least_sum(out)));
    if (panel->result == KERNI_RESULT_DYNAMIC)
        return scale_to_f32(vf32_mul(vf32_from_i32(t), rows->scales),
                            vf32_from_bits(splat_lane(panel->scales, column)),
                            vf32_from_bits(splat_lane(panel->bias, column)), relu_limit(panel));
    column_terms c = {.factor = vf32_from_bits(splat_lane(&all->factor, lane)),
                      .addend = vf32_from_bits(splat_lane(&all->addend, lane))};
    if (panel->rows_differ)
        c.factor = product_of_scales(rows->scales, c.factor);
    if (panel->result == KERNI_RESULT_F32)
        return scale_to_f32(vf32_from_i32(t), c.factor, c.addend, relu_limit(panel));
    if (panel->result == KERNI_RESULT_UNSCALED) {
        c = terms_for_codes(code_scaling_of(panel->stage), c.factor, c.addend);
    } else {
        c.addend_scale = vf32_from_bits(splat_lane(&all->addend_scale, lane));
        c.late_addend = vf32_from_bits(splat_lane(&all->late_addend, lane));
    }
    const vint codes = scale_to_codes(vf32_from_i32(t), &c, vf32_splat(panel->limits.most));
    return narrow_codes(&codes, 1, panel->limits);
}

/* Stores the first `count` elements of `size` bytes, each in its own row. */
VEC_INLINE void scatter(int64_t size, vint elements, int64_t count, char *to, int64_t stride)
{
    if (stride == size && count == VEC_LANES)
        vint_store_front(to, elements, VEC_LANES * size);
    else
        copy_rows(size, (int)count, size, (const char *)&elements, size, to, stride);
}

void VEC_KERNEL(write_narrow)(const kerni_tile_output *out, int rows, const int32_t *sums)
{
    const kerni_output_panel *panel = out->panel;
    for (int64_t first = 0; first < rows; first += VEC_LANES) {
        const int64_t count = kerni_min(VEC_LANES, rows - first);
        const row_vectors gathered = gather_rows(panel, out->rows + first, count);
        char *to = out->dst + first * out->dst_stride;
        for (int64_t column = 0; column < panel->columns; column++) {
            const vint elements = finish_column(out, column, &gathered,
                                                vint_load(sums + column * KERNI_NARROW_TILE_ROWS + first));
            if (panel->element_size == 1)
                scatter(1, elements, count, to + column, out->dst_stride);
            else
                scatter(4, elements, count, to + 4 * column, out->dst_stride);
        }
    }
}
