/* Sums bags of rows. The columns are cut into panels whose sums fit the registers, and each panel takes its
 * own pass over the bags. docs/embeddings.md gives the order of the arithmetic. */
#include "cpu/embedding/kernels.h"
#include "cpu/vec/formulas.h"

/* Vectors in a panel. Every width up to WIDE has a loop. For common forms so have the even ones up to WIDEST,
 * which serve the odd ones by skipping a vector. */
enum { WIDE = 8, WIDEST = VEC_REGISTERS / 2 };

#define EACH_OF_PANEL(k, shape)                                                                              \
    UNROLL                                                                                                   \
    for (int64_t k = 0; (k) < WIDEST; (k)++)                                                                 \
        if ((k) < (shape).width)

#define EACH_IN_MEMORY(k, shape, p)                                                                          \
    EACH_OF_PANEL (k, shape)                                                                                 \
        if (!is_skipped(shape, p, k))

/* What a loop is specialised for. */
typedef struct form {
    kerni_coding coding;
    int bits;
    kern_dtype type; /* of the header, or of plain elements */
    bool weighted;
    int width;
    bool is_part; /* whether its one vector is not full */
} form;

/* Its last vector, the tail, may overlap the one before, so that any width ends in whole vectors. */
typedef struct panel {
    int64_t first, tail, header; /* where its first vector, its tail and the header are in a row, in bytes */
    int64_t header_edge;         /* its byte that is furthest from the elements */
    int64_t column, tail_column, columns;
    int mantissa_bits;
    bool is_odd; /* its number of vectors */
} panel;

/* What a lookup does to its elements. */
typedef struct lookup {
    vf32 scale, bias; /* both weighted; but FP8's divisor is the bias */
} lookup;

enum { TAIL_COLUMNS = VEC_LANES == 1 ? 0 : VEC_LANES };

VEC_INLINE int64_t before_tail(form f) { return f.width - TAIL_COLUMNS / VEC_LANES; }
VEC_INLINE bool is_skipped(form f, const panel *p, int64_t k)
{
    return f.width > WIDE && k == f.width - 2 && p->is_odd;
}
VEC_INLINE bool goes_widest(kerni_coding coding, bool weighted)
{
    return WIDEST > WIDE && coding != KERNI_FP8 && !weighted;
}

VEC_INLINE lookup read_header(form f, const char *header, const float *weight)
{
    lookup r = {vf32_splat(f.weighted ? *weight : 1), vf32_splat(0)};
    if (f.coding == KERNI_FP8)
        r.bias = vf32_splat_as(KERN_F32, header);
    if (f.coding != KERNI_AFFINE)
        return r;
    vf32 scale, bias;
    if (f.type == KERN_F16) {
        vf32_splat_f16_pair(header, &scale, &bias);
    } else {
        scale = vf32_splat_as(KERN_F32, header);
        bias = vf32_splat_as(KERN_F32, header + 4);
    }
    r.bias = f.weighted ? vf32_mul(bias, r.scale) : bias;
    r.scale = f.weighted ? vf32_mul(scale, r.scale) : scale;
    return r;
}

VEC_INLINE vf32 load_codes(form f, const char *at, int64_t col)
{
    if (f.bits == 8)
        return vf32_from_i32(vint_load_widened(KERN_U8, at + col));
    const vint fields = f.bits == 4 ? vint_load_nibbles_mixed(at, col) : vint_load_fields(f.bits, at, col);
    if (1 << f.bits <= VEC_LANES) /* one shuffle both masks and converts */
        return vf32_look_up(vf32_field_values(f.bits), fields);
    return vf32_from_i32(vint_and(fields, vint_splat(kerni_top_code(f.bits))));
}

VEC_INLINE vf32 add_vector(form f, const panel *p, const lookup *r, const char *at, int64_t col, vf32 sum)
{
    if (f.coding == KERNI_AFFINE)
        return vf32_fma(load_codes(f, at, col), r->scale, sum);
    const vf32 x = f.coding == KERNI_FP8
                       ? vf32_div(fp8_decode(p->mantissa_bits, vint_load_widened(KERN_U8, at + col)), r->bias)
                       : vf32_load_as(f.type, at + col * f.bits / 8);
    /* On AMD's cores the adders also convert, so a panel that can hide a multiplier's latency uses that. */
    return f.weighted || (f.bits == 16 && f.width >= 4 && VEC_LANES > 4) ? vf32_fma(r->scale, x, sum)
                                                                         : vf32_add(sum, x);
}

VEC_INLINE void add_row(form f, const panel *p, const lookup *r, const char *row, vf32 *sums)
{
    const char *first = row + p->first, *tail = row + p->tail;
    VEC_OPAQUE(first);
    vint padded;
    if (f.is_part) {
        padded = vint_load_part(tail, (p->columns * f.bits + 7) / 8);
        tail = (const char *)&padded;
    }
    EACH_IN_MEMORY (k, f, p)
        sums[k] = k < before_tail(f) ? add_vector(f, p, r, first, k * VEC_LANES, sums[k])
                                     : add_vector(f, p, r, tail, 0, sums[k]);
}

VEC_INLINE void prefetch_ahead(form f, const panel *p, const kerni_sum_job *job, int64_t i)
{
    const char *row = kerni_address(job->rows[i + job->ahead]), *first = row + p->first;
    VEC_OPAQUE(first);
    UNROLL
    for (int64_t at = 0; at < f.width * VEC_LANES * f.bits / 8; at += KERNI_LINE)
        vec_prefetch_near(first, at);
    vec_prefetch_near(row, p->tail + kerni_max(TAIL_COLUMNS * f.bits / 8 - 1, 0));
    if (f.coding != KERNI_PLAIN)
        vec_prefetch_near(row, p->header_edge);
}

/* `out` is at the panel's first column. */
VEC_INLINE char *place_of(form f, const panel *p, char *out, int64_t k)
{
    return out + (k < before_tail(f) ? k * VEC_BYTES : 4 * (p->tail_column - p->column));
}

VEC_INLINE void fill(form f, vf32 *sums, vf32 x)
{
    EACH_OF_PANEL (k, f)
        sums[k] = x;
}

VEC_INLINE void store_sums(form f, const panel *p, const vf32 *sums, char *out)
{
    VEC_OPAQUE(out);
    EACH_IN_MEMORY (k, f, p)
        vint_store_up_to(place_of(f, p, out, k), vf32_bits(f.bits == 4 ? vf32_mix(sums[k], true) : sums[k]),
                         f.is_part ? 4 * p->columns : VEC_BYTES);
}

VEC_INLINE lookup header_of(form f, const panel *p, const kerni_sum_job *job, int64_t i)
{
    return read_header(f, kerni_address(job->rows[i]) + p->header, f.weighted ? job->weights + i : NULL);
}

/* Each bag is one lookup. The bits are those of sum_bags(), whatever the bias. */
VEC_INLINE void sum_singles(form f, const kerni_sum_job *job, const panel *p, char *out)
{
    for (int64_t i = job->first, end = i + job->bags; i < end; i++, out += job->sums_stride_bytes) {
        if (job->ahead)
            prefetch_ahead(f, p, job, i);
        vf32 sums[WIDEST] = {0};
        if (__builtin_expect(kerni_address(job->rows[i]) != kerni_no_row, 1)) {
            const lookup r = header_of(f, p, job, i);
            if (f.coding == KERNI_AFFINE)
                fill(f, sums, vf32_add(r.bias, vf32_sub(r.bias, r.bias)));
            add_row(f, p, &r, kerni_address(job->rows[i]), sums);
        }
        store_sums(f, p, sums, out);
    }
}

/* Narrow rows in the cache take a few cycles each, so common forms also have a loop that is not `careful`. */
VEC_INLINE void add_rows(form f, const panel *p, const kerni_sum_job *job, kerni_span lookups, bool careful,
                         vf32 *sums, vf32 *biases)
{
    for (int64_t i = lookups.begin; i < lookups.end; i++) {
        if (careful)
            prefetch_ahead(f, p, job, i);
        if (careful && __builtin_expect(kerni_address(job->rows[i]) == kerni_no_row, 0))
            continue;
        const lookup r = header_of(f, p, job, i);
        add_row(f, p, &r, kerni_address(job->rows[i]), sums);
        *biases = f.coding == KERNI_AFFINE ? vf32_add(*biases, r.bias) : *biases;
    }
}

VEC_INLINE void sum_bags(form f, const kerni_sum_job *job, const panel *p, char *out)
{
    for (int64_t bag = 0, i = job->first; bag < job->bags; bag++, out += job->sums_stride_bytes) {
        const int64_t end = job->ends[bag];
        vf32 sums[WIDEST] = {0}, biases = vf32_splat(0);
        if (f.coding == KERNI_AFFINE && i < end && kerni_address(job->rows[i]) != kerni_no_row) {
            const vf32 bias = header_of(f, p, job, i).bias;
            fill(f, sums, bias);
            biases = vf32_sub(biases, bias); /* which the loop cancels */
        }
        if (__builtin_expect(job->resumes, 0)) {
            EACH_IN_MEMORY (k, f, p) {
                const vf32 x = vf32_from_bits(
                    vint_load_up_to(place_of(f, p, out, k), f.is_part ? 4 * p->columns : VEC_BYTES));
                sums[k] =
                    f.coding == KERNI_AFFINE ? vf32_add(f.bits == 4 ? vf32_mix(x, false) : x, sums[k]) : x;
            }
        }
        if (job->ahead || job->has_gaps || f.weighted || f.is_part || f.coding == KERNI_FP8 || f.bits < 8 ||
            VEC_LANES == 1)
            add_rows(f, p, job, (kerni_span){i, end}, true, sums, &biases);
        else
            add_rows(f, p, job, (kerni_span){i, end}, false, sums, &biases);
        i = end;
        if (f.coding == KERNI_AFFINE)
            EACH_OF_PANEL (k, f)
                sums[k] = vf32_add(sums[k], biases);
        if (job->scales)
            EACH_OF_PANEL (k, f)
                sums[k] = vf32_mul(sums[k], vf32_splat(job->scales[bag]));
        store_sums(f, p, sums, out);
    }
}

VEC_INLINE void sum_panel(form f, const kerni_sum_job *shared_job, const panel *shared_panel)
{
    const kerni_sum_job job = *shared_job; /* copies that no store can alias */
    const panel p = *shared_panel;
    if (job.all_single && !f.weighted && !f.is_part && f.coding != KERNI_FP8 && VEC_LANES > 1)
        sum_singles(f, &job, &p, job.sums + 4 * p.column);
    else
        sum_bags(f, &job, &p, job.sums + 4 * p.column);
}

VEC_INLINE form of_width(form f, int width, bool is_part)
{
    f.width = width;
    f.is_part = is_part;
    return f;
}

VEC_INLINE void sum_any_panel(form f, const kerni_sum_job *job, const panel *p)
{
    const int64_t columns = p->columns, width = kerni_divide_up(columns, VEC_LANES);
    if (VEC_LANES == 1) { /* the scalar tier is not worth eight loops */
        sum_panel(of_width(f, (int)width, false), job, p);
        return;
    }
    if (goes_widest(f.coding, f.weighted) && width > WIDE) {
        switch ((width + 1) / 2) {
        case 5: sum_panel(of_width(f, 10, false), job, p); break;
        case 6: sum_panel(of_width(f, 12, false), job, p); break;
        case 7: sum_panel(of_width(f, 14, false), job, p); break;
        default: sum_panel(of_width(f, 16, false), job, p);
        }
        return;
    }
    switch (columns < VEC_LANES ? 0 : width) {
    case 0: sum_panel(of_width(f, 1, true), job, p); break;
    case 1: sum_panel(of_width(f, 1, false), job, p); break;
    case 2: sum_panel(of_width(f, 2, false), job, p); break;
    case 3: sum_panel(of_width(f, 3, false), job, p); break;
    case 4: sum_panel(of_width(f, 4, false), job, p); break;
    case 5: sum_panel(of_width(f, 5, false), job, p); break;
    case 6: sum_panel(of_width(f, 6, false), job, p); break;
    case 7: sum_panel(of_width(f, 7, false), job, p); break;
    default: sum_panel(of_width(f, 8, false), job, p);
    }
}

typedef void panel_loop(const kerni_sum_job *job, const panel *p);

#define DEFINE_LOOPS(name, coding, bits, type)                                                               \
    static void name##_unweighted(const kerni_sum_job *job, const panel *p)                                  \
    {                                                                                                        \
        sum_any_panel((form){coding, bits, type, false, 0, false}, job, p);                                  \
    }                                                                                                        \
    static void name##_weighted(const kerni_sum_job *job, const panel *p)                                    \
    {                                                                                                        \
        sum_any_panel((form){coding, bits, type, true, 0, false}, job, p);                                   \
    }                                                                                                        \
    static panel_loop *const name[] = {name##_unweighted, name##_weighted};

DEFINE_LOOPS(f32, KERNI_PLAIN, 32, KERN_F32)
DEFINE_LOOPS(f16, KERNI_PLAIN, 16, KERN_F16)
DEFINE_LOOPS(bf16, KERNI_PLAIN, 16, KERN_BF16)
DEFINE_LOOPS(q8, KERNI_AFFINE, 8, KERN_F32)
DEFINE_LOOPS(tbe_q8, KERNI_AFFINE, 8, KERN_F16)
DEFINE_LOOPS(q4, KERNI_AFFINE, 4, KERN_F16)
DEFINE_LOOPS(q2, KERNI_AFFINE, 2, KERN_F16)
DEFINE_LOOPS(fp8, KERNI_FP8, 8, KERN_F32)

static panel_loop *const *loops_for(const kerni_row_traits *t)
{
    if (t->coding == KERNI_PLAIN)
        return t->type == KERN_F32 ? f32 : t->type == KERN_F16 ? f16 : bf16;
    if (t->coding == KERNI_FP8)
        return fp8;
    return t->bits == 4 ? q4 : t->bits == 2 ? q2 : t->type == KERN_F32 ? q8 : tbe_q8;
}

void VEC_KERNEL(sum)(const kerni_sum_job *job)
{
    const kerni_row_traits *traits = kerni_traits(job->format);
    panel_loop *loop = loops_for(traits)[job->weights != NULL];
    const kerni_row_layout layout = kerni_layout(job->format, job->dim);
    panel p = {.header = layout.header,
               .header_edge = traits->header_first ? 0 : layout.bytes - 1,
               .mantissa_bits = traits->mantissa_bits};

    /* A vector starts at a whole byte, so a last byte that is not full is left to a panel of its own. The
     * last of several is never narrow, which keeps its overlap within it. */
    const int64_t whole = job->dim & -(traits->bits == 4 ? 2 : traits->bits == 2 ? 4 : 1);
    const int64_t widest = (goes_widest(traits->coding, job->weights) ? WIDEST : WIDE) * VEC_LANES;
    for (; p.column < job->dim; p.column += p.columns) {
        const int64_t left = whole - p.column;
        p.columns = left < VEC_LANES         ? job->dim - p.column
                    : left <= widest         ? left
                    : left <= widest * 3 / 2 ? widest / 2
                                             : widest;
        p.tail_column = p.column + kerni_max(p.columns - TAIL_COLUMNS, 0);
        p.is_odd = kerni_divide_up(p.columns, VEC_LANES) % 2;
        p.first = layout.elements + (p.column * traits->bits >> 3);
        p.tail = layout.elements + (p.tail_column * traits->bits >> 3);
        loop(job, &p);
    }
}
