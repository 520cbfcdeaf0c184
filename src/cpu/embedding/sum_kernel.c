/* Sums bags of one table's rows. docs/embeddings.md gives the order of the arithmetic.
 *
 * The columns are cut into panels, whose sums fit the registers. Each panel takes its own pass over the bags,
 * in a loop that is compiled for the rows' format, the panel's width and the type of the indices. The loop
 * reads and checks the caller's indices itself: a separate pass would cost a tenth of a lookup from L2. */
#include "cpu/embedding/sum.h"
#include "cpu/vec/formulas.h"

/* Vectors in a panel. Every width up to WIDE has a loop. The direct loops also have the even widths up to
 * WIDEST, which serve the odd widths by skipping a vector. */
enum { WIDE = 8, WIDEST = VEC_REGISTERS / 2 };

#define EACH_OF_PANEL(k, loop)                                                                               \
    UNROLL                                                                                                   \
    for (int64_t k = 0; (k) < WIDEST; (k)++)                                                                 \
        if ((k) < (loop).width)

#define EACH_IN_MEMORY(k, loop, p)                                                                           \
    EACH_OF_PANEL (k, loop)                                                                                  \
        if (!is_skipped(loop, p, k))

/* How a loop reads a lookup. The first two are the direct loops, for jobs that have no weights, no remapping
 * and no `ahead`. */
typedef enum lookup_style { DIRECT_I32, DIRECT_I64, GENERAL, LOOKUP_STYLES } lookup_style;

/* What a loop is compiled for. */
typedef struct loop_variant {
    kerni_coding coding;
    int bits;
    kern_dtype type; /* of the header, or of plain elements */
    lookup_style style;
    int width;
    bool is_narrow; /* whether the panel is narrower than its one vector */
} loop_variant;

/* A panel's last vector, the tail, may overlap the vector before it, so that any width ends in whole
 * vectors. */
typedef struct panel {
    /* Addresses in the table's first row. */
    const char *first, *tail, *header;
    const char *header_edge; /* the header's byte that is furthest from the elements */

    int64_t rows, stride_bytes; /* of the table */
    int64_t column, tail_column, columns;
    int mantissa_bits;
    bool is_odd; /* whether its number of vectors is odd */
} panel;

/* What a lookup does to its elements. */
typedef struct factors {
    vf32 scale, bias; /* both times the sample weight; but for FP8, `bias` is the row's divisor */
} factors;

/* A vector of one lane needs no tail. */
enum { TAIL_COLUMNS = VEC_LANES == 1 ? 0 : VEC_LANES };

VEC_INLINE int64_t vectors_before_tail(loop_variant v) { return v.width - TAIL_COLUMNS / VEC_LANES; }

/* A loop for an even width takes the odd width below it by leaving out the vector before the tail. */
VEC_INLINE bool is_skipped(loop_variant v, const panel *p, int64_t k)
{
    return v.width > WIDE && k == v.width - 2 && p->is_odd;
}

/* ---- One lookup ---- */

VEC_INLINE int64_t index_at(loop_variant v, const kerni_sum_job *job, int64_t position)
{
    const kern_dtype type = v.style == DIRECT_I32   ? KERN_I32
                            : v.style == DIRECT_I64 ? KERN_I64
                                                    : job->index_type;
    return kerni_index_at(type, job->indices, position);
}

/* The result names a row only if is_row() says so. Otherwise it is KERNI_NO_ROW, or the index is bad. */
VEC_INLINE int64_t row_at(loop_variant v, const kerni_sum_job *job, int64_t position)
{
    const int64_t index = index_at(v, job, position);
    return v.style == GENERAL && __builtin_expect(job->remapped != NULL, 0)
               ? kerni_row_of_index(job->remapped, index)
               : index;
}

VEC_INLINE bool is_row(const panel *p, int64_t row)
{
    return __builtin_expect((uint64_t)row < (uint64_t)p->rows, 1);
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

VEC_INLINE vf32 load_codes(loop_variant v, const char *at, int64_t col)
{
    if (v.bits == 8)
        return vf32_from_i32(vint_load_widened(KERN_U8, at + col));
    const vint fields = v.bits == 4 ? vint_load_nibbles_mixed(at, col) : vint_load_fields(v.bits, at, col);
    if (1 << v.bits <= VEC_LANES) /* one shuffle both masks and converts */
        return vf32_look_up(vf32_field_values(v.bits), fields);
    return vf32_from_i32(vint_and(fields, vint_splat(kerni_top_code(v.bits))));
}

VEC_INLINE vf32 add_vector(loop_variant v, const panel *p, const factors *r, const char *at, int64_t col,
                           vf32 sum)
{
    if (v.coding == KERNI_AFFINE)
        return vf32_fma(load_codes(v, at, col), r->scale, sum);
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
    VEC_OPAQUE(first);
    vint padded;
    if (v.is_narrow) {
        padded = vint_load_part(tail, (p->columns * v.bits + 7) / 8);
        tail = (const char *)&padded;
    }
    EACH_IN_MEMORY (k, v, p)
        sums[k] = k < vectors_before_tail(v) ? add_vector(v, p, r, first, k * VEC_LANES, sums[k])
                                             : add_vector(v, p, r, tail, 0, sums[k]);
}

/* Asks for the panel's lines of the row that is `ahead` lookups later. */
VEC_INLINE void prefetch_later_row(loop_variant v, const kerni_sum_job *job, const panel *p, int64_t position)
{
    const int64_t row = row_at(v, job, kerni_min(position + job->ahead, job->last_to_prefetch));
    const char *first = in_row(p, p->first, row);
    VEC_OPAQUE(first);
    UNROLL
    for (int64_t at = 0; at < v.width * VEC_LANES * v.bits / 8; at += KERNI_LINE)
        vec_prefetch(first, at);
    vec_prefetch(in_row(p, p->tail, row), kerni_max(TAIL_COLUMNS * v.bits / 8 - 1, 0));
    if (v.coding != KERNI_PLAIN)
        vec_prefetch(in_row(p, p->header_edge, row), 0);
}

/* ---- One bag ---- */

VEC_INLINE void fill(loop_variant v, vf32 *sums, vf32 x)
{
    EACH_OF_PANEL (k, v)
        sums[k] = x;
}

VEC_INLINE void add_to_all(loop_variant v, vf32 *sums, vf32 x)
{
    EACH_OF_PANEL (k, v)
        sums[k] = vf32_add(sums[k], x);
}

/* In bytes from the panel's first column. */
VEC_INLINE int64_t offset_of_sum(loop_variant v, const panel *p, int64_t k)
{
    return k < vectors_before_tail(v) ? k * VEC_BYTES : 4 * (p->tail_column - p->column);
}

/* The sums of 4-bit rows are kept in the order in which the codes are cheapest to load. */
VEC_INLINE vint stored_sum(loop_variant v, vf32 sum)
{
    return vf32_bits(v.bits == 4 ? vf32_mix(sum, true) : sum);
}

/* `out` is at the panel's first column. */
VEC_INLINE void store_sums(loop_variant v, const kerni_sum_job *job, const panel *p, bool bypasses_cache,
                           const vf32 *sums, char *out)
{
    VEC_OPAQUE(out);
    if (!bypasses_cache && job->output_ahead_bytes) {
        const char *later = kerni_address((uintptr_t)out + (uint64_t)job->output_ahead_bytes);
        UNROLL
        for (int64_t at = 0; at < v.width * VEC_BYTES; at += KERNI_LINE)
            vec_prefetch(later, at);
    }
    if (!v.is_narrow && bypasses_cache) {
        EACH_IN_MEMORY (k, v, p)
            vint_stream(out + offset_of_sum(v, p, k), stored_sum(v, sums[k]));
        return;
    }
    EACH_IN_MEMORY (k, v, p)
        vint_store_up_to(out + offset_of_sum(v, p, k), stored_sum(v, sums[k]),
                         v.is_narrow ? 4 * p->columns : VEC_BYTES);
}

/* Adds the rows at some positions to `sums`, their biases to `biases`, and their bad indices to `bad`. */
VEC_INLINE void add_rows(loop_variant v, const kerni_sum_job *job, const panel *p, kerni_span positions,
                         vf32 *sums, vf32 *biases, int64_t *bad)
{
    for (int64_t i = positions.begin; i < positions.end; i++) {
        if (v.style == GENERAL && job->ahead)
            prefetch_later_row(v, job, p, i);
        const int64_t row = row_at(v, job, i);
        if (!is_row(p, row)) {
            *bad += row != KERNI_NO_ROW;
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

/* The biases are added up apart, which saves an operation on every element. But in each piece of a bag the
 * first bias joins the sums at once, so that a bag of one gives fma(code, scale, bias), as unpacking does.
 * That bias starts `biases` negated, which the loop cancels. */
VEC_INLINE void sum_affine_bag(loop_variant v, const kerni_sum_job *job, const panel *p, kerni_span bag,
                               vf32 *sums, int64_t *bad)
{
    vf32 first_bias = bias_at(v, job, p, bag.begin);
    fill(v, sums, first_bias);
    for (;;) {
        vf32 biases = vf32_sub(vf32_splat(0), first_bias);
        const kerni_span piece = {bag.begin, kerni_min(bag.end, bag.begin + KERNI_PIECE)};
        add_rows(v, job, p, piece, sums, &biases, bad);
        add_to_all(v, sums, biases);
        if (__builtin_expect(piece.end == bag.end, 1))
            return;
        bag.begin = piece.end;
        first_bias = bias_at(v, job, p, bag.begin);
        add_to_all(v, sums, first_bias);
    }
}

/* ---- One panel ---- */

/* For bags that each have one position. The bits are those of sum_bags(). */
VEC_INLINE int64_t copy_singles(loop_variant v, const kerni_sum_job *job, const panel *p, bool bypasses_cache)
{
    char *out = job->sums + 4 * p->column;
    int64_t bad = 0;
    for (int64_t i = job->first_position, end = i + job->bags; i < end; i++, out += job->sums_stride_bytes) {
        vf32 sums[WIDEST] = {0};
        const int64_t row = row_at(v, job, i);
        if (is_row(p, row)) {
            const factors r = read_factors(v, job, p, i, row);
            if (v.coding == KERNI_AFFINE) /* an infinite bias gives NaN */
                fill(v, sums, vf32_add(r.bias, vf32_sub(r.bias, r.bias)));
            add_row(v, p, &r, row, sums);
        } else {
            bad += row != KERNI_NO_ROW;
        }
        store_sums(v, job, p, bypasses_cache, sums, out);
    }
    return bad;
}

VEC_INLINE int64_t sum_bags(loop_variant v, const kerni_sum_job *job, const panel *p)
{
    char *out = job->sums + 4 * p->column;
    kerni_span bag = {.end = job->first_position};
    int64_t bad = 0;
    for (int64_t b = 0; b < job->bags; b++, out += job->sums_stride_bytes) {
        bag.begin = bag.end;
        bag.end = job->ends ? kerni_index_at(job->end_type, job->ends, b) : bag.begin + job->bag_length;
        vf32 sums[WIDEST] = {0}, no_biases = vf32_splat(0);
        if (v.coding != KERNI_AFFINE)
            add_rows(v, job, p, bag, sums, &no_biases, &bad);
        else if (bag.begin < bag.end)
            sum_affine_bag(v, job, p, bag, sums, &bad);
        if (job->takes_means) {
            const vf32 share = vf32_splat(1 / (float)kerni_max(bag.end - bag.begin, 1));
            EACH_OF_PANEL (k, v)
                sums[k] = vf32_mul(sums[k], share);
        }
        store_sums(v, job, p, job->bypasses_cache, sums, out);
    }
    return bad;
}

/* Returns the number of bad indices. Each branch works on copies, which no store can alias. */
VEC_INLINE int64_t sum_panel(loop_variant v, const kerni_sum_job *shared_job, const panel *shared_panel)
{
    if (v.style != GENERAL && shared_job->has_singles) {
        const kerni_sum_job job = *shared_job;
        const panel p = *shared_panel;
        return job.bypasses_cache ? copy_singles(v, &job, &p, true) : copy_singles(v, &job, &p, false);
    }
    const kerni_sum_job job = *shared_job;
    const panel p = *shared_panel;
    return sum_bags(v, &job, &p);
}

/* ---- The loops ---- */

typedef int64_t panel_loop(const kerni_sum_job *job, const panel *p);

/* A format's loops, by style and then by width, where 0 stands for part of a vector. */
typedef panel_loop *const format_loops[LOOKUP_STYLES][WIDEST + 1];

#define DEFINE_LOOP(format, STYLE, WIDTH)                                                                    \
    static int64_t format##_##STYLE##_##WIDTH(const kerni_sum_job *job, const panel *p)                      \
    {                                                                                                        \
        const loop_variant v = {VARIANT_##format, .style = (STYLE),                                          \
                                .width = VEC_LANES == 1 ? (int)p->columns                                    \
                                         : (WIDTH)      ? (WIDTH)                                            \
                                                        : 1,                                                      \
                                .is_narrow = (WIDTH) == 0};                                                  \
        return sum_panel(v, job, p);                                                                         \
    }
#define NAME_LOOP(format, STYLE, WIDTH) [STYLE][WIDTH] = format##_##STYLE##_##WIDTH,

/* clang-format off */
#if VEC_LANES == 1 /* the scalar tier is not worth more than one loop, which takes any width */
#define GENERAL_LOOPS(X, format) X(format, GENERAL, 1)
#define DIRECT_LOOPS(X, format, STYLE)
#else
#define NARROW_LOOPS(X, format, STYLE)                                                                       \
    X(format, STYLE, 1) X(format, STYLE, 2) X(format, STYLE, 3) X(format, STYLE, 4)                          \
    X(format, STYLE, 5) X(format, STYLE, 6) X(format, STYLE, 7) X(format, STYLE, 8)
#define GENERAL_LOOPS(X, format) X(format, GENERAL, 0) NARROW_LOOPS(X, format, GENERAL)
#if VEC_REGISTERS == 16
#define DIRECT_LOOPS NARROW_LOOPS
#else
#define DIRECT_LOOPS(X, format, STYLE)                                                                        \
    NARROW_LOOPS(X, format, STYLE)                                                                           \
    X(format, STYLE, 10) X(format, STYLE, 12) X(format, STYLE, 14) X(format, STYLE, 16)
#endif
#endif
#define ALL_LOOPS(X, format) GENERAL_LOOPS(X, format) DIRECT_LOOPS(X, format, DIRECT_I32) DIRECT_LOOPS(X, format, DIRECT_I64)
#define DEFINE_LOOPS(format, LOOPS) LOOPS(DEFINE_LOOP, format) static format_loops format = {LOOPS(NAME_LOOP, format)};

#define VARIANT_f32    .coding = KERNI_PLAIN,  .bits = 32, .type = KERN_F32
#define VARIANT_f16    .coding = KERNI_PLAIN,  .bits = 16, .type = KERN_F16
#define VARIANT_bf16   .coding = KERNI_PLAIN,  .bits = 16, .type = KERN_BF16
#define VARIANT_q8     .coding = KERNI_AFFINE, .bits = 8,  .type = KERN_F32
#define VARIANT_tbe_q8 .coding = KERNI_AFFINE, .bits = 8,  .type = KERN_F16
#define VARIANT_q4     .coding = KERNI_AFFINE, .bits = 4,  .type = KERN_F16
#define VARIANT_q2     .coding = KERNI_AFFINE, .bits = 2,  .type = KERN_F16
#define VARIANT_fp8    .coding = KERNI_FP8,    .bits = 8,  .type = KERN_F32

DEFINE_LOOPS(f32, ALL_LOOPS)
DEFINE_LOOPS(f16, ALL_LOOPS)
DEFINE_LOOPS(bf16, ALL_LOOPS)
DEFINE_LOOPS(q8, ALL_LOOPS)
DEFINE_LOOPS(tbe_q8, ALL_LOOPS)
DEFINE_LOOPS(q4, ALL_LOOPS)
DEFINE_LOOPS(q2, GENERAL_LOOPS)
DEFINE_LOOPS(fp8, GENERAL_LOOPS)

static format_loops *const loops_of_format[] = {
    [KERN_ROW_F32] = &f32,       [KERN_ROW_F16] = &f16,    [KERN_ROW_BF16] = &bf16,
    [KERN_ROW_Q8] = &q8,         [KERN_ROW_Q4] = &q4,      [KERN_ROW_Q2] = &q2,
    [KERN_ROW_TBE_Q8] = &tbe_q8, [KERN_ROW_TBE_Q4] = &q4,  [KERN_ROW_TBE_Q2] = &q2,
    [KERN_ROW_HFP8_E4M3] = &fp8, [KERN_ROW_HFP8_E5M2] = &fp8};
/* clang-format on */

/* The columns of a panel, when `left` are to go. It leaves the next panel at least a vector, so that a tail
 * overlaps only its own panel's columns. */
VEC_INLINE int64_t panel_columns(int64_t left, int64_t widest)
{
    return left <= widest ? left : left <= widest * 3 / 2 ? widest / 2 : widest;
}

int64_t VEC_KERNEL(sum)(const kerni_sum_job *job)
{
    const kern_rows *rows = job->rows;
    const kerni_row_traits *traits = kerni_traits(rows->format);
    const kerni_row_layout layout = kerni_layout(rows->format, rows->dim);
    format_loops *loops = loops_of_format[rows->format];
    const lookup_style direct = job->index_type == KERN_I32 ? DIRECT_I32 : DIRECT_I64;
    const bool is_direct = !job->weights && !job->remapped && !job->ahead && (*loops)[direct][1];
    const lookup_style style = is_direct ? direct : GENERAL;
    const int64_t widest = (is_direct ? WIDEST : WIDE) * VEC_LANES;
    const uintptr_t start = (uintptr_t)rows->data;
    panel p = {.header = kerni_address(start + layout.header),
               .header_edge = kerni_address(start + (traits->header_first ? 0 : layout.bytes - 1)),
               .rows = rows->count,
               .stride_bytes = rows->stride_bytes,
               .mantissa_bits = traits->mantissa_bits};

    /* A vector starts at a whole byte, so a last byte that is not full is left to a panel of its own. */
    const int64_t whole = rows->dim & -(traits->bits == 4 ? 2 : traits->bits == 2 ? 4 : 1);
    int64_t bad = 0; /* every panel meets the same indices, so the last count stands */
    for (; p.column < rows->dim; p.column += p.columns) {
        const int64_t left = whole - p.column;
        p.columns = left < VEC_LANES ? rows->dim - p.column : panel_columns(left, widest);
        p.tail_column = p.column + kerni_max(p.columns - TAIL_COLUMNS, 0);
        p.first = kerni_address(start + layout.elements + (p.column * traits->bits >> 3));
        p.tail = kerni_address(start + layout.elements + (p.tail_column * traits->bits >> 3));
        const int64_t width = VEC_LANES == 1 ? 1 : kerni_divide_up(p.columns, VEC_LANES);
        p.is_odd = width % 2;
        bad = (p.columns < VEC_LANES ? (*loops)[GENERAL][0]
                                     : (*loops)[style][width > WIDE ? width + p.is_odd : width])(job, &p);
    }
    return bad;
}
