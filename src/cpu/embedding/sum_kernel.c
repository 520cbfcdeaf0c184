/* Sums bags of one table's rows. docs/embedding.md gives the order of the arithmetic.
 *
 * The columns are cut into panels, whose sums fit the registers. Each panel takes its own pass over the bags,
 * in a loop that is compiled for the rows' format, the panel's width and the type of the indices. The loop
 * reads and checks the caller's indices itself: a separate pass would cost a tenth of a lookup from L2. */
#include "cpu/embedding/nibbles.h"
#include "cpu/embedding/prefetch.h"
#include "cpu/embedding/sum.h"
#include "cpu/vec/columns.h"
#include "cpu/vec/fp8_loads.h"

/* Vectors in a panel. Every width up to WIDE has a loop. The direct loops also have the even widths up to
 * WIDEST, which serve the odd widths by skipping a vector. Even with 16 registers, a few sums in memory cost
 * less than a second pass; except for 16-bit floats, whose loops then end at WIDER. */
enum { WIDE = 8, WIDER = 12, WIDEST = 16 };

/* The arithmetic on many codes, and the stores of bags of one, leave the core too little room to load later
 * rows early. So their loops ask for each row in L1, this many lookups before. */
enum { NEAR_AHEAD = 16 };

enum { SUMS_AHEAD = 16 }; /* bags, for KERNI_STORE_PREFETCHED */

#define EACH_OF_PANEL(k, loop)                                                                               \
    UNROLL                                                                                                   \
    for (int64_t k = 0; (k) < WIDEST; (k)++)                                                                 \
        if ((k) < (loop).width)

#define EACH_IN_MEMORY(k, loop, p)                                                                           \
    EACH_OF_PANEL (k, loop)                                                                                  \
        if (!is_skipped(loop, p, k))

/* All but the general loops are direct: they are for jobs that have no weights and no remapping, and for one
 * type of indices. */
typedef enum lookup_style {
    BAGS_I32,
    BAGS_I64,
    SINGLES_I32,
    SINGLES_I64,
    GENERAL,
    LOOKUP_STYLES
} lookup_style;

/* What a loop is compiled for. */
typedef struct loop_variant {
    kerni_coding coding; /* bare FP8 counts as plain, with 8 bits */
    int bits;
    kern_dtype type; /* of the header, or of plain elements */
    lookup_style style;
    int width;
    bool is_narrow; /* whether the panel is narrower than its one vector */
} loop_variant;

/* A panel's last vector or two, the tail, may overlap the vectors before, so that any width ends in whole
 * vectors. */
typedef struct panel {
    /* Addresses in the table's first row. */
    const char *first, *tail, *header;
    const char *wanted,
        *last_wanted; /* to prefetch: the whole row if it is one panel, and else the panel's elements */

    int64_t near_end, far_end; /* the positions before these have a later row to prefetch */

    int64_t rows, stride_bytes; /* of the table */
    int64_t column, tail_column, columns;
    int mantissa_bits;
    bool is_odd; /* whether its number of vectors is odd */
} panel;

/* What a lookup does to its elements. */
typedef struct factors {
    vf32 scale, bias; /* both times the sample weight; but for FP8, `bias` is the row's divisor */
} factors;

/* Whether the loop's sums are kept times nibble_units(). With an f16 header and no weights they stay far from
 * both ends of f32's range, so the factor changes no rounding. */
VEC_INLINE bool has_scaled_sums(loop_variant v)
{
    return HAS_SCALED_NIBBLES && v.bits == 4 && v.style != GENERAL;
}

/* A vector of one lane needs no tail. */
VEC_INLINE int64_t tail_vectors(loop_variant v)
{
    return has_scaled_sums(v) ? NIBBLE_COLUMNS / VEC_LANES : VEC_LANES > 1;
}

VEC_INLINE int64_t vectors_before_tail(loop_variant v) { return v.width - tail_vectors(v); }

/* A loop for an even width takes the odd width below it by leaving out the vector before the tail. */
VEC_INLINE bool is_skipped(loop_variant v, const panel *p, int64_t k)
{
    return v.width > WIDE && tail_vectors(v) == 1 && k == v.width - 2 && p->is_odd;
}

VEC_INLINE int64_t header_bytes(loop_variant v)
{
    return v.coding == KERNI_PLAIN ? 0 : v.type == KERN_F32 ? 8 : 4;
}

/* For columns that fill whole bytes. */
VEC_INLINE uint64_t bytes_of(loop_variant v, int64_t columns)
{
    return v.bits >= 8 ? (uint64_t)columns * (v.bits / 8) : (uint64_t)columns / (8 / v.bits);
}

VEC_INLINE panel panel_of(loop_variant v, const kerni_sum_job *job, int64_t column, int64_t columns)
{
    const kern_rows *rows = job->rows;
    const bool header_first =
        v.coding == KERNI_AFFINE && v.type == KERN_F16 && kerni_traits(rows->format)->header_first;
    const uint64_t body = v.coding == KERNI_FP8 ? (uint64_t)kerni_round_up(rows->dim, 4)
                                                : ((uint64_t)rows->dim * v.bits + 7) / 8;
    const uintptr_t start = (uintptr_t)rows->data, elements = start + (header_first ? header_bytes(v) : 0);
    const int64_t tail_column = v.is_narrow ? column : column + columns - tail_vectors(v) * VEC_LANES;
    const uintptr_t first = elements + bytes_of(v, column);
    return (panel){.first = kerni_address(first),
                   .tail = kerni_address(elements + bytes_of(v, tail_column)),
                   .header = kerni_address(header_first ? start : start + body),
                   .wanted = kerni_address(columns == rows->dim ? start : first),
                   .last_wanted = kerni_address((columns == rows->dim ? start + header_bytes(v) : first) +
                                                bytes_of(v, columns) - 1),
                   .near_end = job->end_position - NEAR_AHEAD,
                   .far_end = job->ahead ? job->end_position - job->ahead : 0,
                   .rows = rows->count,
                   .stride_bytes = rows->stride_bytes,
                   .column = column,
                   .tail_column = tail_column,
                   .columns = columns,
                   .mantissa_bits = v.coding == KERNI_FP8 ? kerni_traits(rows->format)->mantissa_bits : 0,
                   .is_odd = columns <= (v.width - 1) * VEC_LANES};
}

/* ---- One lookup ---- */

VEC_INLINE kern_dtype index_type_of(loop_variant v, const kerni_sum_job *job)
{
    return v.style == GENERAL                              ? job->index_type
           : v.style == BAGS_I32 || v.style == SINGLES_I32 ? KERN_I32
                                                           : KERN_I64;
}

/* The result names a row only if is_row() says so. Otherwise it is KERNI_NO_ROW, or the index is bad. */
VEC_INLINE int64_t row_at(loop_variant v, const kerni_sum_job *job, int64_t position)
{
    const int64_t index = kerni_index_at(index_type_of(v, job), job->indices, position);
    return v.style == GENERAL && __builtin_expect(job->remapped != NULL, 0)
               ? kerni_row_of_index(job->remapped, index)
               : index;
}

VEC_INLINE bool is_row(const panel *p, int64_t row)
{
    return __builtin_expect((uint64_t)row < (uint64_t)p->rows, 1);
}

/* Tells a bad index from -1, once is_row() has failed. VEC_OPAQUE keeps gcc from copying every index for this
 * rare test. */
VEC_INLINE bool is_bad(int64_t row)
{
    VEC_OPAQUE(row);
    return row != KERNI_NO_ROW;
}

/* `in_first_row` is an address in the table's first row. A prefetch may give a row that does not exist. */
VEC_INLINE const char *in_row(const panel *p, const char *in_first_row, int64_t row)
{
    return kerni_address((uintptr_t)in_first_row + (uint64_t)row * (uint64_t)p->stride_bytes);
}

VEC_INLINE factors read_factors(loop_variant v, const kerni_sum_job *job, const panel *p, int64_t position,
                                int64_t row)
{
    const bool is_weighted = v.style == GENERAL;
    factors r = {.scale = vf32_splat(is_weighted && job->weights ? job->weights[position] : 1),
                 .bias = vf32_splat(0)};
    const char *header = in_row(p, p->header, row);
    if (v.coding == KERNI_FP8)
        r.bias = vf32_splat_as(KERN_F32, header);
    if (v.coding != KERNI_AFFINE)
        return r;
    vf32 scale, bias;
    if (v.type == KERN_F16) {
        vf32_splat_f16_pair(header, &scale, &bias);
    } else {
        scale = vf32_splat_as(KERN_F32, header);
        bias = vf32_splat_as(KERN_F32, header + 4);
    }
    r.bias = is_weighted ? vf32_mul(bias, r.scale) : bias;
    r.scale = is_weighted ? vf32_mul(scale, r.scale) : scale;
    return r;
}

/* The codes from column `col` after `at` on. Any vector but the tail has more of its row after it. */
VEC_INLINE vf32 load_codes(loop_variant v, const char *at, int64_t col, bool is_tail)
{
    if (has_scaled_sums(v))
        return load_scaled_nibbles(at + col / NIBBLE_COLUMNS * 8, col % NIBBLE_COLUMNS / VEC_LANES, !is_tail);
    if (v.bits == 8)
        return vf32_from_i32(vint_load_widened(KERN_U8, at + col));
    const vint fields = v.bits == 4 ? vint_load_nibbles_mixed(at, col) : vint_load_fields(v.bits, at, col);
    if (1 << v.bits <= VEC_LANES) /* one shuffle both masks and converts */
        return vf32_look_up(vf32_field_values(v.bits), fields);
    return vf32_from_i32(vint_and(fields, vint_splat(kerni_top_code(v.bits))));
}

VEC_INLINE vf32 add_vector(loop_variant v, const panel *p, const factors *r, const char *at, int64_t col,
                           bool is_tail, vf32 sum)
{
    if (v.coding == KERNI_AFFINE)
        return vf32_fma(load_codes(v, at, col, is_tail), r->scale, sum);
    if (v.coding == KERNI_PLAIN && v.bits == 8)
        return vf32_fma(r->scale,
                        vf32_mul(vf32_load_hfp8_e4m3(at + col), vf32_splat(1 / KERNI_BARE_FP8_DIVISOR)), sum);
    const vf32 x = v.coding == KERNI_FP8
                       ? vf32_div(fp8_decode(p->mantissa_bits, vint_load_widened(KERN_U8, at + col)), r->bias)
                       : vf32_load_as(v.type, at + col * v.bits / 8);
    /* On AMD's cores the adders also convert. So a panel that is wide enough to hide the latency of the
     * multipliers leaves the adding to them. */
    const bool spares_adders = v.bits == 16 && v.width >= 4 && VEC_LANES > 4;
    return v.style == GENERAL || spares_adders ? vf32_fma(r->scale, x, sum) : vf32_add(sum, x);
}

VEC_INLINE void add_row(loop_variant v, const panel *p, const factors *r, int64_t row, vf32 *sums)
{
    const char *first = in_row(p, p->first, row), *tail = in_row(p, p->tail, row);
    if (vectors_before_tail(v) > 1) /* a single load can add up its own address */
        VEC_OPAQUE(first);
    vint padded;
    if (v.is_narrow) {
        padded = vint_load_part(tail, (p->columns * v.bits + 7) / 8);
        tail = (const char *)&padded;
    }
    EACH_IN_MEMORY (k, v, p)
        sums[k] = k < vectors_before_tail(v)
                      ? add_vector(v, p, r, first, k * VEC_LANES, false, sums[k])
                      : add_vector(v, p, r, tail, (k - vectors_before_tail(v)) * VEC_LANES, true, sums[k]);
}

VEC_INLINE void prefetch_row(loop_variant v, const kerni_sum_job *job, const panel *p, int64_t position,
                             kerni_cache_level level)
{
    const int64_t row = row_at(v, job, position);
    const char *wanted = in_row(p, p->wanted, row);
    VEC_OPAQUE(wanted);
    UNROLL
    for (int64_t at = 0; at < v.width * VEC_LANES * v.bits / 8; at += KERNI_LINE)
        kerni_prefetch_line(level, (uintptr_t)wanted + at);
    kerni_prefetch_line(level, (uintptr_t)in_row(p, p->last_wanted, row));
    if (v.style == GENERAL && v.coding != KERNI_PLAIN)
        kerni_prefetch_line(level, (uintptr_t)in_row(p, p->header, row));
}

VEC_INLINE bool is_for_singles(loop_variant v) { return v.style == SINGLES_I32 || v.style == SINGLES_I64; }

/* Checking whether to prefetch costs a tenth of a narrow lookup, so a direct loop prefetches to L2 or to L1,
 * never both. */
VEC_INLINE void prefetch_later_rows(loop_variant v, const kerni_sum_job *job, const panel *p,
                                    int64_t position)
{
    const bool sums_codes = v.coding == KERNI_AFFINE && v.style != GENERAL && !is_for_singles(v);
    const bool is_short = v.width * VEC_LANES <= KERNI_FEW_CODES;
    if (v.style == GENERAL || (sums_codes && is_short)) {
        if (position < p->far_end)
            prefetch_row(v, job, p, position + job->ahead, KERNI_TO_L2);
    } else if ((is_for_singles(v) || sums_codes) && __builtin_expect(position < p->near_end, 1)) {
        prefetch_row(v, job, p, position + NEAR_AHEAD, KERNI_TO_L1);
    }
}

/* ---- One bag ---- */

VEC_INLINE void fill(loop_variant v, vf32 *sums, vf32 x)
{
    EACH_OF_PANEL (k, v)
        sums[k] = x;
}

/* Counted from the panel's first column. */
VEC_INLINE int64_t column_of_sum(loop_variant v, const panel *p, int64_t k)
{
    const int64_t in_tail = k - vectors_before_tail(v);
    return in_tail < 0 ? k * VEC_LANES : p->tail_column - p->column + in_tail * VEC_LANES;
}

/* The sums of 4-bit rows are kept in the order in which the codes are cheapest to load. */
VEC_INLINE vf32 stored_sum(loop_variant v, const vf32 *sums, int64_t k)
{
    if (has_scaled_sums(v))
        return in_column_order(sums + k - k % tail_vectors(v), k % tail_vectors(v));
    return v.bits == 4 ? vf32_mix(sums[k], true) : sums[k];
}

/* `out` is at the panel's first column. */
VEC_INLINE void store_sums(loop_variant v, const kerni_sum_job *job, const panel *p, const vf32 *sums,
                           char *out)
{
    VEC_OPAQUE(out);
    if (__builtin_expect(job->store != KERNI_STORE_F32, 0)) {
        if (job->store == KERNI_STORE_F16) {
            EACH_IN_MEMORY (k, v, p)
                store_columns(KERN_F16, out, column_of_sum(v, p, k), v.is_narrow ? p->columns : VEC_LANES,
                              stored_sum(v, sums, k));
            return;
        }
        if (!v.is_narrow && job->store == KERNI_STORE_STREAMED) {
            EACH_IN_MEMORY (k, v, p)
                vint_stream(out + 4 * column_of_sum(v, p, k), vf32_bits(stored_sum(v, sums, k)));
            return;
        }
        const char *later = kerni_address((uintptr_t)out + SUMS_AHEAD * (uint64_t)job->sums_stride_bytes);
        UNROLL
        for (int64_t at = 0; at < v.width * VEC_BYTES; at += KERNI_LINE)
            vec_prefetch(later, at);
    }
    EACH_IN_MEMORY (k, v, p)
        vint_store_up_to(out + 4 * column_of_sum(v, p, k), vf32_bits(stored_sum(v, sums, k)),
                         v.is_narrow ? 4 * p->columns : VEC_BYTES);
}

/* Adds the rows at some positions to `sums`, their biases to `biases`, and their bad indices to `bad`. */
VEC_INLINE void add_rows(loop_variant v, const kerni_sum_job *job, const panel *p, kerni_span positions,
                         vf32 *sums, vf32 *biases, int64_t *bad)
{
    for (int64_t i = positions.begin; i < positions.end; i++) {
        prefetch_later_rows(v, job, p, i);
        const int64_t row = row_at(v, job, i);
        if (!is_row(p, row)) {
            *bad += is_bad(row);
            continue;
        }
        const factors r = read_factors(v, job, p, i, row);
        add_row(v, p, &r, row, sums);
        *biases = v.coding == KERNI_AFFINE ? vf32_add(*biases, r.bias) : *biases;
    }
}

VEC_INLINE vf32 bias_at(loop_variant v, const kerni_sum_job *job, const panel *p, int64_t position)
{
    const int64_t row = row_at(v, job, position);
    return is_row(p, row) ? read_factors(v, job, p, position, row).bias : vf32_splat(0);
}

VEC_INLINE vf32 scaled(loop_variant v, vf32 x)
{
    return has_scaled_sums(v) ? vf32_mul(x, vf32_from_i32(nibble_units())) : x;
}

/* Sets `sums` to the row at a position: to zeros if there is none, and for codes to fma(code, scale, bias),
 * as unpacking does. A bag's later rows need the sums `as_scaled`. */
VEC_INLINE void take_first_row(loop_variant v, const kerni_sum_job *job, const panel *p, int64_t position,
                               bool as_scaled, vf32 *sums, int64_t *bad)
{
    prefetch_later_rows(v, job, p, position);
    fill(v, sums, vf32_splat(0));
    const int64_t row = row_at(v, job, position);
    if (!is_row(p, row)) {
        *bad += is_bad(row);
        return;
    }
    factors r = read_factors(v, job, p, position, row);
    if (v.coding == KERNI_AFFINE) {
        const vf32 bias = vf32_add(r.bias, vf32_sub(r.bias, r.bias)); /* -0 becomes +0, and an infinity NaN */
        fill(v, sums, as_scaled ? scaled(v, bias) : bias);
    }
    if (has_scaled_sums(v) && !as_scaled)
        r.scale = vf32_mul(r.scale, inverse_nibble_units());
    add_row(v, p, &r, row, sums);
}

/* The biases are added up apart, which saves an operation on every element. But in each piece of a bag the
 * first bias joins the sums at once. The others start as -0, which leaves a bag of one as it is, even if that
 * is itself -0. In a later piece they start as the first bias negated, which the loop cancels. */
VEC_INLINE void sum_affine_bag(loop_variant v, const kerni_sum_job *job, const panel *p, kerni_span bag,
                               vf32 *sums, int64_t *bad)
{
    take_first_row(v, job, p, bag.begin, true, sums, bad);
    vf32 biases = vf32_splat(-0.F);
    kerni_span piece = {bag.begin + 1, kerni_min(bag.end, bag.begin + KERNI_PIECE)};
    for (;;) {
        add_rows(v, job, p, piece, sums, &biases, bad);
        EACH_OF_PANEL (k, v)
            sums[k] = has_scaled_sums(v) ? vf32_fma(sums[k], inverse_nibble_units(), biases)
                                         : vf32_add(sums[k], biases);
        if (__builtin_expect(piece.end == bag.end, 1))
            return;
        piece = (kerni_span){piece.end, kerni_min(bag.end, piece.end + KERNI_PIECE)};
        const vf32 first_bias = bias_at(v, job, p, piece.begin);
        biases = vf32_sub(vf32_splat(0), first_bias);
        EACH_OF_PANEL (k, v)
            sums[k] = scaled(v, vf32_add(sums[k], first_bias));
    }
}

/* ---- One panel ---- */

VEC_INLINE char *first_sum(const kerni_sum_job *job, const panel *p)
{
    return job->sums + (job->store == KERNI_STORE_F16 ? 2 * p->column : 4 * p->column);
}

/* For bags that each have one position. The bits are those of sum_bags(). */
VEC_INLINE int64_t copy_singles(loop_variant v, const kerni_sum_job *job, const panel *p)
{
    char *out = first_sum(job, p);
    int64_t bad = 0;
    for (int64_t i = job->first_position, end = i + job->bags; i < end; i++, out += job->sums_stride_bytes) {
        vf32 sums[WIDEST];
        take_first_row(v, job, p, i, false, sums, &bad);
        store_sums(v, job, p, sums, out);
    }
    return bad;
}

/* The ends usually have the type of the indices. */
VEC_INLINE int64_t end_of_bag(kern_dtype usual_type, const kerni_sum_job *job, int64_t bag, int64_t begin)
{
    if (__builtin_expect(job->end_type == usual_type, 1))
        return kerni_index_at(usual_type, job->ends, bag);
    return job->end_type ? kerni_index_at(job->end_type, job->ends, bag) : begin + job->bag_length;
}

/* `job` is a copy, which no store can alias. What is read only once for a bag comes from `shared`, and so
 * takes no register. */
VEC_INLINE int64_t sum_bags(loop_variant v, const kerni_sum_job *job, const kerni_sum_job *shared,
                            const panel *p)
{
    char *out = first_sum(job, p);
    kerni_span bag = {.end = job->first_position};
    int64_t bad = 0, b = 0;
    do {
        bag = (kerni_span){bag.end, end_of_bag(index_type_of(v, job), shared, b, bag.end)};
        vf32 sums[WIDEST], no_biases = vf32_splat(0);
        fill(v, sums, vf32_splat(0));
        if (v.coding != KERNI_AFFINE)
            add_rows(v, job, p, bag, sums, &no_biases, &bad);
        else if (__builtin_expect(bag.begin < bag.end, 1))
            sum_affine_bag(v, job, p, bag, sums, &bad);
        if (__builtin_expect(shared->takes_means, 0)) {
            const vf32 share = vf32_splat(1 / (float)kerni_max(bag.end - bag.begin, 1));
            EACH_OF_PANEL (k, v)
                sums[k] = vf32_mul(sums[k], share);
        }
        store_sums(v, shared, p, sums, out);
        out += shared->sums_stride_bytes;
    } while (++b < shared->bags);
    return bad;
}

/* Returns the number of bad indices. */
VEC_INLINE int64_t sum_panel(loop_variant v, const kerni_sum_job *shared, int64_t column, int64_t columns)
{
    const kerni_sum_job job = *shared;
    const panel p = panel_of(v, shared, column, columns);
    return is_for_singles(v) ? copy_singles(v, &job, &p) : sum_bags(v, &job, shared, &p);
}

/* ---- The loops ---- */

typedef int64_t panel_loop(const kerni_sum_job *job, int64_t column, int64_t columns);

/* A format's loops, by style and then by width, where 0 stands for part of a vector. */
typedef panel_loop *const format_loops[LOOKUP_STYLES][WIDEST + 1];

#define DEFINE_LOOP(format, STYLE, WIDTH)                                                                    \
    static int64_t format##_##STYLE##_##WIDTH(const kerni_sum_job *job, int64_t column, int64_t columns)     \
    {                                                                                                        \
        const loop_variant v = {VARIANT_##format, .style = (STYLE),                                          \
                                .width = VEC_LANES == 1 ? (int)columns                                       \
                                         : (WIDTH)      ? (WIDTH)                                            \
                                                        : 1,                                                      \
                                .is_narrow = (WIDTH) == 0};                                                  \
        return sum_panel(v, job, column, columns);                                                           \
    }
#define NAME_LOOP(format, STYLE, WIDTH) [STYLE][WIDTH] = format##_##STYLE##_##WIDTH,
#define NAME_EVEN_LOOP(format, STYLE, WIDTH)                                                                 \
    [STYLE][(WIDTH)-1] = format##_##STYLE##_##WIDTH, NAME_LOOP(format, STYLE, WIDTH)

/* clang-format off */
/* These lists give X each loop for one width, and EVEN each loop that also serves the odd width below it. */
#if VEC_LANES == 1 /* the scalar tier is not worth more than one loop, which takes any width */
#define GENERAL_LOOPS(X, EVEN, format) X(format, GENERAL, 1)
#define DIRECT_LOOPS(X, EVEN, format, STYLE)
#else
#define NARROW_LOOPS(X, format, STYLE)                                                                       \
    X(format, STYLE, 1) X(format, STYLE, 2) X(format, STYLE, 3) X(format, STYLE, 4)                          \
    X(format, STYLE, 5) X(format, STYLE, 6) X(format, STYLE, 7) X(format, STYLE, 8)
#define GENERAL_LOOPS(X, EVEN, format) X(format, GENERAL, 0) NARROW_LOOPS(X, format, GENERAL)
#define WIDE_LOOPS(EVEN, format, STYLE)                                                                      \
    EVEN(format, STYLE, 10) EVEN(format, STYLE, 12) EVEN(format, STYLE, 14) EVEN(format, STYLE, 16)
#define DIRECT_LOOPS(X, EVEN, format, STYLE) NARROW_LOOPS(X, format, STYLE) WIDE_LOOPS(EVEN, format, STYLE)
#endif
#if VEC_LANES == 8 /* there are 16 registers, and scaled nibbles come in pairs of vectors */
#define DIRECT_NIBBLE_LOOPS(X, EVEN, format, STYLE)                                                          \
    X(format, STYLE, 2) EVEN(format, STYLE, 4) EVEN(format, STYLE, 6) EVEN(format, STYLE, 8)                 \
    WIDE_LOOPS(EVEN, format, STYLE)
#define DIRECT_HALF_LOOPS(X, EVEN, format, STYLE)                                                            \
    NARROW_LOOPS(X, format, STYLE) EVEN(format, STYLE, 10) EVEN(format, STYLE, 12)
#else
#define DIRECT_NIBBLE_LOOPS DIRECT_LOOPS
#define DIRECT_HALF_LOOPS DIRECT_LOOPS
#endif
#define WITH_DIRECT(DIRECT, X, EVEN, format)                                                                 \
    GENERAL_LOOPS(X, EVEN, format)                                                                           \
    DIRECT(X, EVEN, format, BAGS_I32) DIRECT(X, EVEN, format, BAGS_I64)                                      \
    DIRECT(X, EVEN, format, SINGLES_I32) DIRECT(X, EVEN, format, SINGLES_I64)
#define ALL_LOOPS(...) WITH_DIRECT(DIRECT_LOOPS, __VA_ARGS__)
#define ALL_HALF_LOOPS(...) WITH_DIRECT(DIRECT_HALF_LOOPS, __VA_ARGS__)
#define ALL_NIBBLE_LOOPS(...) WITH_DIRECT(DIRECT_NIBBLE_LOOPS, __VA_ARGS__)
#define DEFINE_LOOPS(format, LOOPS)                                                                          \
    LOOPS(DEFINE_LOOP, DEFINE_LOOP, format) static format_loops format = {LOOPS(NAME_LOOP, NAME_EVEN_LOOP, format)};

#define VARIANT_f32    .coding = KERNI_PLAIN,  .bits = 32, .type = KERN_F32
#define VARIANT_f16    .coding = KERNI_PLAIN,  .bits = 16, .type = KERN_F16
#define VARIANT_bf16   .coding = KERNI_PLAIN,  .bits = 16, .type = KERN_BF16
#define VARIANT_q8     .coding = KERNI_AFFINE, .bits = 8,  .type = KERN_F32
#define VARIANT_tbe_q8 .coding = KERNI_AFFINE, .bits = 8,  .type = KERN_F16
#define VARIANT_q4     .coding = KERNI_AFFINE, .bits = 4,  .type = KERN_F16
#define VARIANT_q2     .coding = KERNI_AFFINE, .bits = 2,  .type = KERN_F16
#define VARIANT_fp8    .coding = KERNI_FP8,    .bits = 8,  .type = KERN_F32
#define VARIANT_bare_fp8 .coding = KERNI_PLAIN, .bits = 8

DEFINE_LOOPS(f32, ALL_LOOPS)
DEFINE_LOOPS(f16, ALL_HALF_LOOPS)
DEFINE_LOOPS(bf16, ALL_HALF_LOOPS)
DEFINE_LOOPS(q8, ALL_LOOPS)
DEFINE_LOOPS(tbe_q8, ALL_LOOPS)
DEFINE_LOOPS(q4, ALL_NIBBLE_LOOPS)
DEFINE_LOOPS(q2, GENERAL_LOOPS)
DEFINE_LOOPS(fp8, GENERAL_LOOPS)
DEFINE_LOOPS(bare_fp8, GENERAL_LOOPS)

static format_loops *const loops_of_format[] = {
    [KERN_ROW_F32] = &f32,       [KERN_ROW_F16] = &f16,    [KERN_ROW_BF16] = &bf16,
    [KERN_ROW_Q8] = &q8,         [KERN_ROW_Q4] = &q4,      [KERN_ROW_Q2] = &q2,
    [KERN_ROW_TBE_Q8] = &tbe_q8, [KERN_ROW_TBE_Q4] = &q4,  [KERN_ROW_TBE_Q2] = &q2,
    [KERN_ROW_HFP8_E4M3] = &fp8, [KERN_ROW_HFP8_E5M2] = &fp8,
    [KERN_ROW_Q8_F16] = &tbe_q8, [KERN_ROW_TBE_FP8] = &bare_fp8};
/* clang-format on */

/* Panels meet at whole lines of the sums, which may be streamed. */
enum { LINE_COLUMNS = KERNI_LINE / 4 };

VEC_INLINE int64_t width_of(int64_t columns)
{
    return VEC_LANES == 1 ? 1 : (int64_t)(((uint64_t)columns + VEC_LANES - 1) / VEC_LANES);
}

/* The columns of a panel, when `left` are to go. It leaves the next panel enough that a tail overlaps only
 * its own panel's columns. */
VEC_INLINE int64_t panel_columns(int64_t left, int64_t widest)
{
    const int64_t unit = kerni_min(LINE_COLUMNS, widest / 2);
    return left <= widest ? left : left < 2 * widest ? (left / 2 + unit / 2) & -unit : widest;
}

VEC_OUTLINE int64_t sum_panels(const kerni_sum_job *job, lookup_style style)
{
    const kern_rows *rows = job->rows;
    const int bits = kerni_traits(rows->format)->bits;
    format_loops *loops = loops_of_format[rows->format];
    /* A vector starts at a whole byte, so a last byte that is not full is left to a panel of its own. */
    const int64_t whole = rows->dim & -(bits == 4 ? 2 : bits == 2 ? 4 : 1);
    style = (*loops)[style][WIDE] && whole >= (bits == 4 ? NIBBLE_COLUMNS : 0) ? style : GENERAL;
    const int64_t widest = (style == GENERAL ? WIDE : (*loops)[style][WIDEST] ? WIDEST : WIDER) * VEC_LANES;
    int64_t bad = 0; /* every panel meets the same indices, so the last count stands */
    for (int64_t column = 0, columns; column < rows->dim; column += columns) {
        columns = whole - column < VEC_LANES ? rows->dim - column : panel_columns(whole - column, widest);
        // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): every width up to `widest` has a loop
        bad = (columns < VEC_LANES ? (*loops)[GENERAL][0] : (*loops)[style][width_of(columns)])(job, column,
                                                                                                columns);
    }
    return bad;
}

VEC_INLINE lookup_style style_of(const kerni_sum_job *job)
{
    if (__builtin_expect(job->weights || job->remapped, 0) ||
        (__builtin_expect(job->ahead != 0, 0) && !kerni_has_few_codes(job->rows)))
        return GENERAL;
    return (lookup_style)((job->has_singles ? SINGLES_I32 : BAGS_I32) + (job->index_type == KERN_I64));
}

int64_t VEC_KERNEL(sum)(const kerni_sum_job *job)
{
    const lookup_style style = style_of(job);
    const int64_t dim = job->rows->dim;
    const bool is_one_panel = dim >= NIBBLE_COLUMNS && dim <= WIDEST * VEC_LANES && dim % 4 == 0;
    panel_loop *loop = is_one_panel ? (*loops_of_format[job->rows->format])[style][width_of(dim)] : NULL;
    return loop ? loop(job, 0, dim) : sum_panels(job, style);
}
