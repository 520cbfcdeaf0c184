/* The packed GEMM behind kern_linear(): dst[i][j] comes from the sum over k of src[i][k] * weights[j][k], for
 * row i, output j and input k. It has three parts, none of which knows of kern_linear()'s job, and
 * linear_driver.c has the loops around them.
 *
 * 1. MICROKERNELS (multiply_kernel.c). A microkernel multiplies a tile, which is a few rows by a panel of
 * outputs. Its kerni_microkernel says how it wants its operands, and the rest of the GEMM follows that. The
 * depth is never split, so a sum of floats has one order. Codes are multiplied as they are, without
 * subtracting their zero points.
 *
 * A microkernel reads the weights in their stored form, whose strips and k-groups jobs/weights.h describes.
 * One for many rows may instead have each panel rearranged in scratch, once for all the tiles of a block.
 *
 * 2. THE ACTIVATION PACKER (activations_kernel.c). A microkernel reads each row of activations as 4 or 8
 * bytes for each k-group. Rows that are already so are read in place. The packer copies the others to
 * scratch. On the way it quantizes rows of f32 for I8 weights (quantize_rows_kernel.c), which are called
 * dynamic rows, and keeps what codes would lose of them, such as outliers, as their extras.
 *
 * 3. THE OUTPUT STAGE (output_stage.h, output_kernel.c). It corrects the sums for the zero points, applies
 * the scales, the bias and ReLU, and stores the results. What depends only on the output is prepared once for
 * a panel. The rest is inlined in the microkernel, and works on the sums while they are in registers.
 * What would make every microkernel much larger is staged instead: the tile goes to a buffer in L1, from
 * which output_extras_kernel.c adds the rows' extras, and output_floats_kernel.c applies GELU or SiLU and
 * quantizes. */
#ifndef KERNI_CPU_LINEAR_KERNELS_H
#define KERNI_CPU_LINEAR_KERNELS_H

#include "cpu/linear/outliers.h"
#include "cpu/tier.h"
#include "jobs/linear.h"

/* Rounds `bytes` up to an odd number of cache lines, so that streams at this stride fall in different sets of
 * the cache. */
static inline int64_t kerni_spread_stride(int64_t bytes)
{
    return (kerni_divide_up(bytes, KERNI_LINE) | 1) * KERNI_LINE;
}

/* ---- The activation packer ---- */

/* The elements of a row as a microkernel reads it. */
typedef enum kerni_activation_format {
    KERNI_ACTIVATIONS_F32,
    KERNI_ACTIVATIONS_U8,
    KERNI_ACTIVATIONS_I8,
    KERNI_ACTIVATIONS_WIDE_U8 /* u8 widened to i16, with the inputs of a k-group in the order 0, 2, 1, 3 */
} kerni_activation_format;

/* Rows of activations for I8 weights, and the form that they must take. Strides are in bytes. */
typedef struct kerni_activations {
    kern_dtype type;
    const char *data;
    int64_t stride, inputs;
    const kern_scaling *scaling; /* for rows of codes */
    kerni_activation_format format;
    int64_t packed_stride; /* 0 if the rows are read in place; otherwise whole cache lines */
    bool needs_sums;
} kerni_activations;

/* What a dynamic row has beside its codes. quantize_rows_kernel.c has the formula. */
typedef struct kerni_row_extras {
    float unit, offset;
    bool has_only_outliers; /* whether `unit` is 1 and `offset` is 0 */
    int32_t count;
    kerni_outlier outliers[];
} kerni_row_extras;

static inline int64_t kerni_extras_bytes(int64_t outliers)
{
    return (int64_t)sizeof(kerni_row_extras) + outliers * (int64_t)sizeof(kerni_outlier);
}

/* What the output stage needs to know of a row of codes. */
typedef struct kerni_row_terms {
    float scale;        /* NaN for a row that cannot be quantized, which makes its f32 outputs NaN */
    int32_t zero_point; /* of the codes as the microkernel reads them */
    int32_t sum;        /* of those codes; set only for `needs_sums` */
    const kerni_row_extras *extras; /* or NULL; set only for dynamic rows */
} kerni_row_terms;

/* Choosing a dynamic row's scale is one long chain of dependent operations. Choosing for this many rows in a
 * run lets the CPU overlap their chains. */
enum { KERNI_ROWS_AT_ONCE = 4 };

/* Scratch for dynamic rows. In the first three arrays, a row is rounded up to a multiple of 64 elements. */
typedef struct kerni_packer_scratch {
    uint8_t *codes;           /* KERNI_ROWS_AT_ONCE rows, or as many as there are */
    float *kept;              /* one row */
    uint8_t *levels;          /* one row */
    kerni_row_extras *extras; /* where the next row's go; the packer advances it */
    int64_t extras_room;      /* in bytes; at first enough for a row that is all outliers */
    bool expects_outliers;    /* whether the last row had any */
} kerni_packer_scratch;

/* Describes the i-th of `rows` in terms[i]; but if the rows share a scale and a zero point, only terms[0]
 * gets those. Unless the rows are read in place, it also packs that row at `packed` + i * `packed_stride`,
 * padded to whole vectors. Returns the row at which it stopped, which is before the end only if the room for
 * extras ran out. */
typedef int64_t kerni_pack_activations_kernel(const kerni_activations *from, kerni_span rows, char *packed,
                                              kerni_row_terms *terms, kerni_packer_scratch *scratch);
KERNI_DECLARE_TIERS(kerni_pack_activations_kernel, pack_activations);

/* The packer's first step for dynamic rows, which returns as the packer does. It writes u8 `codes` in whole
 * vectors, and all of their terms but the sums. */
typedef int64_t kerni_quantize_rows_kernel(const kerni_activations *from, kerni_span rows, uint8_t *codes,
                                           int64_t codes_stride, kerni_row_terms *terms,
                                           kerni_packer_scratch *scratch);
KERNI_DECLARE_TIERS(kerni_quantize_rows_kernel, quantize_rows);

/* ---- The output stage ---- */

/* What is to become of the sums. */
typedef struct kerni_output_stage {
    const kern_weights *weights;
    const float *bias;
    const int32_t *integer_bias;
    kern_dtype type;
    const kern_qparams *codes; /* for U8 and I8; spelled out, and ReLU has raised `qmin` */
    /* Codes that are added to a result of codes, or NULL. Only wide microkernels take them. */
    const kern_qparams *residual_codes;
    kern_dtype residual_type;
    bool has_relu;
    bool has_many_rows; /* whether it pays to look for `has_plain_codes` */
    bool rows_differ;   /* whether rows can have different scales or zero points */
    bool is_dynamic;    /* whether they are dynamic; they then differ, and `type` is F32 */
} kerni_output_stage;

/* What a microkernel stores. */
typedef enum kerni_tile_result {
    KERNI_RESULT_F32,
    KERNI_RESULT_DYNAMIC, /* f32 from dynamic rows */
    KERNI_RESULT_I32,
    KERNI_RESULT_CODES,
    KERNI_RESULT_UNSCALED /* i32 that kerni_deferred_kernel turns into codes, since the rows differ */
} kerni_tile_result;

/* The range of codes, in the form that narrow_codes() takes. */
typedef struct kerni_code_limits {
    float most;         /* qmax - zero point */
    int32_t from_least; /* zero point - qmin, in each 16 bits */
    int32_t least;      /* qmin as a u8, in each byte */
    int32_t to_type;    /* in each byte, 0x80 for I8 and 0 for U8 */
} kerni_code_limits;

/* What turns a residual's code into steps of the result. The code is widened as a u8. Flipping `to_float`
 * in it gives the bits of an f32, which less `zero` is the code less its zero point. */
typedef struct kerni_residual_terms {
    int32_t to_float;
    float zero, factor;
} kerni_residual_terms;

enum { KERNI_MOST_PANEL_COLUMNS = 512, KERNI_TERMS_PER_COLUMN = 4 };

/* The output stage, prepared for a panel. Its arrays start at the panel's first column, and have whole
 * vectors. */
typedef struct kerni_output_panel {
    const kerni_output_stage *stage;
    int64_t columns, element_size;
    kerni_tile_result result;
    bool has_relu, rows_differ, has_zero_points;
    /* Whether the results take all the codes of U8, no sum can scale past i32, the bias needs no scaling, and
     * the weights have no zero points. Most of a calibrated network is
     * such panels, and their codes take far fewer instructions. */
    bool has_plain_codes;
    const int32_t *sums, *zero_points; /* of I8 weights */
    const int32_t
        *offsets;      /* for I8 weights: integer_bias - zA * sum(w - zB), with zA as 0 if the rows differ */
    const float *bias; /* for f32 from float weights or dynamic rows, which needs no `terms` */
    const float *scales; /* for dynamic rows, as is `strips` */
    const char *strips;
    kerni_code_limits limits;
    kerni_residual_terms residual;
    _Alignas(KERNI_LINE) float terms[KERNI_TERMS_PER_COLUMN * KERNI_MOST_PANEL_COLUMNS];
    int32_t own_offsets[KERNI_MOST_PANEL_COLUMNS];
} kerni_output_panel;

/* Prepares `panel` for `columns`. They start at a multiple of the tier's lanes, or else are whole vectors
 * that lie within the outputs. `row` is the block's first, and is not read for float weights. */
typedef void kerni_prepare_output_kernel(const kerni_output_stage *stage, kerni_span columns,
                                         const kerni_row_terms *row, kerni_output_panel *panel);
KERNI_DECLARE_TIERS(kerni_prepare_output_kernel, prepare_output);

/* Where a tile's results go. */
typedef struct kerni_tile_output {
    const kerni_output_panel *panel;
    const kerni_row_terms *rows; /* an entry for each row, for I8 weights */
    char *dst;                   /* the tile's first row and the panel's first column */
    int64_t dst_stride;
    /* NULL unless the stage has `residual_codes`. It starts as `dst` does, and is read in whole vectors. */
    const char *residual;
    int64_t residual_stride;
    bool leaves_sums; /* whether dynamic rows are stored as the i32 that kerni_add_extras_kernel takes */
} kerni_tile_output;

/* Writes f32 results for dynamic rows, with their extras, from the `sums` that a microkernel left. Those have
 * room for whole vectors, and may be where the results go. */
typedef void kerni_add_extras_kernel(const kerni_tile_output *out, int rows, const int32_t *sums,
                                     int64_t sums_stride);
KERNI_DECLARE_WITH_DOT(kerni_add_extras_kernel, add_extras);

/* Writes results that a microkernel had to leave in a `buffer`, because they end within a vector or are
 * KERNI_RESULT_UNSCALED. The buffer has a row of `vectors` vectors for each of `rows`, and starts at the
 * panel's `column`. */
typedef void kerni_deferred_kernel(const kerni_tile_output *out, int rows, int vectors, int64_t column,
                                   const char *buffer);
KERNI_DECLARE_TIERS(kerni_deferred_kernel, write_deferred);

/* What is to become of results that are f32 in memory. */
typedef struct kerni_float_output {
    kern_activation activation;
    kern_dtype type;
    const kern_qparams *codes; /* for U8 and I8; spelled out */
} kerni_float_output;

static inline kerni_float_output kerni_float_output_of(const kerni_linear_job *job)
{
    return (kerni_float_output){job->options.activation, job->dst_type, &job->dst_codes};
}

/* Results that are f32 in memory, and where they go. */
typedef struct kerni_float_tile {
    int64_t rows, columns;
    const float *values;
    int64_t stride;    /* in floats */
    const float *bias; /* for the tile's columns, or NULL if there is none left to add */
    char *dst;         /* the tile's first row and column; a dst of f32 may be `values` */
    int64_t dst_stride;
} kerni_float_tile;

/* Adds the tile's bias, applies the activation, and stores f32, or the codes that kern_quantize() gives
 * for them. It touches nothing past the tile's columns. */
typedef void kerni_write_floats_kernel(kerni_float_output output, const kerni_float_tile *tile);
KERNI_DECLARE_TIERS(kerni_write_floats_kernel, write_floats);

/* Rows of F32, U8 or I8 that are to be added to results. */
typedef struct kerni_addend {
    kern_dtype type;
    const char *data; /* the tile's first row and column */
    int64_t stride;
    const kern_qparams *codes; /* for U8 and I8 */
} kerni_addend;

/* Adds `addend` to `rows` x `columns` of `values`, whose stride is in floats. A code takes one fma. The rows
 * of `values` have room for whole vectors; nothing is read past the addend's columns. */
typedef void kerni_add_rows_kernel(const kerni_addend *addend, int64_t rows, int64_t columns, float *values,
                                   int64_t stride);
KERNI_DECLARE_TIERS(kerni_add_rows_kernel, add_rows);

enum { KERNI_NARROW_TILE_ROWS = 48 };

/* The output stage for the few columns of the narrow form, which puts a row in each lane instead.
 * `sums` has KERNI_NARROW_TILE_ROWS sums of codes for each column, of which whole vectors are set. */
typedef void kerni_narrow_output_kernel(const kerni_tile_output *out, int rows, const int32_t *sums);
KERNI_DECLARE_TIERS(kerni_narrow_output_kernel, write_narrow);

/* ---- Microkernels ---- */

/* A tile of at most so many rows waits for its weights, and heeds `cold_bytes`. */
enum { KERNI_MOST_STREAMING_ROWS = 4 };

/* One tile's factors and results. Strides are in bytes. */
typedef struct kerni_tile {
    int rows, strips;
    int64_t inputs;
    const char *activations, *weights; /* the first row, and the first strip */
    int64_t row_stride, strip_bytes;
    int64_t prefetch_offset; /* from a strip to one that a later tile will read */
    int64_t cold_bytes; /* how many from `weights` on are read only once, and probably from memory; or 0 */
    kerni_tile_output out;
} kerni_tile;

/* Full tiles, each below the one before. The first `prefetching` of them each prefetch a strip further. */
typedef struct kerni_plain_tiles {
    int64_t count, prefetching;
} kerni_plain_tiles;

/* Multiplies `tiles` from `tile` on, by a panel that `has_plain_codes`. */
typedef void kerni_multiply_plain_kernel(const kerni_tile *tile, kerni_plain_tiles tiles);
KERNI_DECLARE_WITH_DOT(kerni_multiply_plain_kernel, multiply_plain);

/* Copies a `strip` of `w` into the layout that a microkernel reads. */
typedef void kerni_rearrange_kernel(const kern_weights *w, const char *strip, char *to);

typedef struct kerni_microkernel {
    void (*multiply)(const kerni_tile *tile);
    kerni_multiply_plain_kernel *multiply_plain; /* or NULL */
    kerni_rearrange_kernel *rearrange;           /* NULL if it reads the stored form */
    int rearranged_size;                         /* the bytes of a rearranged weight */
    kerni_activation_format activations;
    int k_group_bytes; /* of a row of activations */
    int depth;         /* it reads a row in steps of so many inputs, a power of two */
    int tile_rows;     /* the most rows of a tile */
    int tile_strips;   /* how many strips of a full tile it multiplies at once */
    int panel_strips;  /* it is fastest on panels of a multiple of so many strips */
} kerni_microkernel;

/* The bytes from one strip of a rearranged panel to the next, or 0 if the microkernel needs none. */
static inline int64_t kerni_rearranged_strip_bytes(const kerni_microkernel *microkernel, int64_t inputs)
{
    if (!microkernel->rearrange)
        return 0;
    return kerni_spread_stride(kerni_round_up(inputs, microkernel->depth) * KERNI_STRIP_OUTPUTS *
                               microkernel->rearranged_size);
}

/* Returns the microkernel for these weights that is fastest for so many rows. It takes any number. */
typedef const kerni_microkernel *kerni_choose_microkernel(const kern_weights *w, int64_t rows);
KERNI_DECLARE_WITH_DOT(kerni_choose_microkernel, microkernel_for), kerni_microkernel_for_i8mm;

KERNI_INLINE const kerni_microkernel *kerni_best_microkernel(const kern_weights *w, int64_t rows)
{
    return KERNI_OVERRIDE(KERNI_NEON_I8MM, kerni_microkernel_for_i8mm,
                          KERNI_BEST_WITH_DOT(microkernel_for))(w, rows);
}

/* ---- Converting weights ---- */

/* Widens f16 or bf16 to f32. */
KERNI_DECLARE_TIERS(kerni_rearrange_kernel, widen_floats);

/* Joins each two k-groups of codes into one of 8 inputs. A last one without a partner gets zeros. */
kerni_rearrange_kernel kerni_join_k_groups_neon;

/* Converts `count` weights between any two float types, in whole vectors, so both arrays need room for that.
 * Returns false if a finite weight overflows. */
typedef bool kerni_round_kernel(kern_dtype from_type, const char *from, kern_dtype to_type, char *to,
                                int64_t count);
KERNI_DECLARE_TIERS(kerni_round_kernel, round_weights);

#endif
