/* The loops around the microkernels of the packed GEMM, which kernels.h describes:
 *
 *     for each block of rows                     run_share()
 *         pack the block's activations           run_block()
 *         for each panel of strips
 *             prepare the panel's output stage
 *             for each tile of rows              run_panel()
 *                 multiply, and write the results
 *
 * A block of rows stays in the cache while each panel passes over it, so a panel comes from memory once for
 * each block. Threads split the rows, or for a small batch the strips. */
#include "cpu/linear/cold_weights.h"
#include "cpu/linear/tiles.h"
#include "runtime/arena.h"
#include "runtime/status.h"

enum {
    /* The activations of a block take about this much, within the limits on its rows. */
    CODE_BLOCK_BYTES = 256 << 10,
    FLOAT_BLOCK_BYTES = 2 << 20,
    LEAST_BLOCK_ROWS = 48,
    MOST_BLOCK_ROWS = 1536
};

/* Each share's scratch. */
typedef struct workspace {
    char *packed; /* a block of activations */
    kerni_row_terms *row_terms;
    kerni_packer_scratch packer;
    char *rearranged; /* a panel as the microkernel reads it */
    float *staged;    /* a tile's results on their way to dst */
} workspace;

typedef struct linear_work {
    const kerni_linear_job *job;
    const kerni_microkernel *microkernel;
    kerni_activations activations;
    kerni_output_stage output;
    int64_t strips, panel_strips, block_rows;
    int64_t rearranged_strip_bytes; /* 0 if panels are not rearranged */
    bool stages_floats;             /* whether every tile takes write_floats() to reach dst */
    int64_t staged_stride;          /* in floats; 0 if no tile can need staging */
    int32_t shares;
    bool streams;     /* whether a single tile reads each weight, probably from memory */
    bool splits_rows; /* whether the shares split the rows, or else the strips */
    char *scratch;
    int64_t share_bytes;
} linear_work;

KERNI_INLINE kerni_packer_scratch take_packer_scratch(int64_t inputs, int64_t rows, kerni_arena *a)
{
    const int64_t padded = kerni_round_up(inputs, KERNI_LINE);
    /* Rows with more outliers than this allows for end their block early. They are slow in any case. */
    const int64_t extras_room = kerni_extras_bytes(inputs) +
                                (rows - 1) * kerni_extras_bytes(kerni_cheap_outliers(inputs) + inputs / 16);
    const int64_t codes_at = 4 * padded, levels_at = codes_at + kerni_min(rows, KERNI_ROWS_AT_ONCE) * padded,
                  extras_at = levels_at + padded;
    char *all = kerni_take(a, extras_at + extras_room, 1); /* a small layer would notice a call for each */
    if (!all)
        return (kerni_packer_scratch){0};
    return (kerni_packer_scratch){.kept = (float *)all,
                                  .codes = (uint8_t *)all + codes_at,
                                  .levels = (uint8_t *)all + levels_at,
                                  .extras = (kerni_row_extras *)(all + extras_at),
                                  .extras_room = extras_room};
}

KERNI_INLINE workspace take_workspace(const linear_work *work, kerni_arena *a)
{
    const kern_weights *w = work->job->weights;
    workspace own = {0};
    if (w->type == KERN_I8) {
        own.packed = kerni_take(a, work->block_rows, work->activations.packed_stride);
        own.row_terms = kerni_take(a, work->block_rows, sizeof *own.row_terms);
        if (work->output.is_dynamic)
            own.packer = take_packer_scratch(w->inputs, work->block_rows, a);
    }
    own.rearranged = kerni_take(a, work->panel_strips, work->rearranged_strip_bytes);
    own.staged =
        kerni_take(a, kerni_min(work->block_rows, work->microkernel->tile_rows), 4 * work->staged_stride);
    return own;
}

KERNI_INLINE bool has_extras(const kerni_tile *tile)
{
    for (int r = 0; r < tile->rows; r++)
        if (tile->out.rows[r].extras)
            return true;
    return false;
}

/* Multiplies a tile into `staged`, and then takes the results the rest of the way. It changes and restores
 * single fields, because copying a struct that was just written in parts stalls the CPU. */
KERNI_INLINE void run_staged_tile(const linear_work *work, kerni_tile *tile, bool adds_extras, float *staged)
{
    kerni_tile_output *out = &tile->out;
    char *dst = out->dst;
    out->dst = (char *)staged;
    out->dst_stride = 4 * work->staged_stride;
    out->leaves_sums = adds_extras;
    work->microkernel->multiply(tile);
    out->leaves_sums = false;
    if (!work->stages_floats) {
        out->dst = dst;
        out->dst_stride = work->job->dst_stride;
    }
    if (adds_extras)
        KERNI_BEST_WITH_DOT(add_extras)(out, tile->rows, (const int32_t *)staged, work->staged_stride);
    if (work->stages_floats) {
        out->dst = dst;
        out->dst_stride = work->job->dst_stride;
        const kerni_float_tile results = {.rows = tile->rows,
                                          .columns = out->panel->columns,
                                          .values = staged,
                                          .stride = work->staged_stride,
                                          .dst = dst,
                                          .dst_stride = out->dst_stride};
        KERNI_BEST(write_floats)(kerni_float_output_of(work->job), &results);
    }
}

/* Multiplies the panel in `tile` by a block of `count` rows, from the tile's first on. */
KERNI_INLINE void run_panel(const linear_work *work, const workspace *own, bool block_has_extras,
                            kerni_tile *tile, int64_t count, kerni_next_panel next)
{
    count = kerni_run_plain_tiles(work->microkernel, count, &next, tile);
    if (count == 0)
        return;
    kerni_tile_walk walk = kerni_start_walk(work->microkernel, count, next, tile);
    do {
        const bool adds_extras = block_has_extras && has_extras(tile);
        if (adds_extras || work->stages_floats)
            run_staged_tile(work, tile, adds_extras, own->staged);
        else
            work->microkernel->multiply(tile);
    } while (kerni_next_tile(&walk, tile));
}

/* Returns the row at which the block ended. */
KERNI_INLINE int64_t run_block(const linear_work *work, const workspace *own, kerni_span rows,
                               kerni_span strips)
{
    const kerni_linear_job *job = work->job;
    const kern_weights *w = job->weights;
    const int64_t lanes = w->strip_outputs, packed_stride = work->activations.packed_stride;
    kerni_packer_scratch packer = own->packer;
    if (w->type == KERN_I8)
        rows.end =
            KERNI_BEST(pack_activations)(&work->activations, rows, own->packed, own->row_terms, &packer);
    const bool has_any_extras = packer.extras != own->packer.extras;
    kerni_output_panel output;
    for (int64_t strip = strips.begin; strip < strips.end; strip += work->panel_strips) {
        const int64_t count = kerni_min(work->panel_strips, strips.end - strip);
        const kerni_span columns = {strip * lanes, kerni_min((strip + count) * lanes, w->outputs)};
        const char *weights = w->strips + strip * w->strip_bytes;
        KERNI_BEST(prepare_output)(&work->output, columns, own->row_terms, &output);
        /* With a field left out, gcc would first clear the whole struct, which a small layer notices. */
        kerni_tile tile = {.rows = 0,
                           .strips = (int)count,
                           .inputs = w->inputs,
                           .activations =
                               packed_stride ? own->packed : job->src + rows.begin * job->src_stride,
                           .weights = weights,
                           .row_stride = packed_stride ? packed_stride : job->src_stride,
                           .strip_bytes = w->strip_bytes,
                           .prefetch_offset = 0,
                           .cold_bytes = work->streams ? (strips.end - strip) * w->strip_bytes : 0,
                           .out = {.panel = &output,
                                   .rows = own->row_terms,
                                   .dst = job->dst + rows.begin * job->dst_stride +
                                          columns.begin * kerni_dtype_size(job->dst_type),
                                   .dst_stride = job->dst_stride,
                                   .residual = NULL,
                                   .residual_stride = 0,
                                   .leaves_sums = false}};
        if (work->rearranged_strip_bytes)
            kerni_rearrange_panel(work->microkernel, w, own->rearranged, work->rearranged_strip_bytes, &tile);
        run_panel(work, own, has_any_extras, &tile, rows.end - rows.begin,
                  (kerni_next_panel){.first = weights + count * w->strip_bytes,
                                     .strips = strips.end - strip - count,
                                     .strip_bytes = w->strip_bytes});
    }
    return rows.end;
}

static void run_share(void *state, int32_t share)
{
    const linear_work *work = state;
    const workspace own = take_workspace(work, &(kerni_arena){work->scratch, share * work->share_bytes});
    kerni_span rows = {0, work->job->rows}, strips = {0, work->strips};
    if (work->splits_rows)
        rows = kerni_share(rows.end, work->microkernel->tile_rows, share, work->shares);
    else
        strips = kerni_share(strips.end, work->microkernel->panel_strips, share, work->shares);
    for (int64_t first = rows.begin; first < rows.end && strips.begin < strips.end;)
        first =
            run_block(work, &own, (kerni_span){first, kerni_min(first + work->block_rows, rows.end)}, strips);
}

/* The height that cuts `rows` into about equal blocks of whole tiles. */
static int64_t block_rows_for(const kern_weights *w, int64_t rows, const kerni_microkernel *microkernel)
{
    const int64_t tile_rows = microkernel->tile_rows;
    if (rows <= LEAST_BLOCK_ROWS)
        return rows;
    const int64_t fitting = (w->type == KERN_I8 ? CODE_BLOCK_BYTES : FLOAT_BLOCK_BYTES) /
                            (microkernel->k_group_bytes * w->k_groups);
    const int64_t most = kerni_max(LEAST_BLOCK_ROWS, kerni_min(fitting, MOST_BLOCK_ROWS));
    return rows <= most ? rows : kerni_divide_up(rows, kerni_divide_up(rows, most) * tile_rows) * tile_rows;
}

static int64_t panel_strips_for(const linear_work *work)
{
    const kern_weights *w = work->job->weights;
    /* A single row reuses no weights, so its panels need not stay in L1. */
    const int64_t kept_bytes =
        work->job->rows == 1 ? 0 : kerni_max(w->strip_bytes, work->rearranged_strip_bytes);
    return kerni_panel_strips(work->microkernel, work->strips, w->strip_outputs, kept_bytes);
}

/* Whether the microkernel can read the job's rows as they are, at full speed. */
static bool reads_in_place(const kerni_linear_job *job, const kerni_microkernel *microkernel)
{
    return microkernel->activations == KERNI_ACTIVATIONS_F32 ||
           kerni_reads_codes_in_place(microkernel, job->src_type, job->weights->inputs,
                                      job->rows == 1 ? 1 : job->src_stride);
}

/* Fills in all of `work` but its scratch. */
static void plan(kern_context *ctx, const kerni_linear_job *job, linear_work *work)
{
    const kern_weights *w = job->weights;
    const kern_linear_options *options = &job->options;
    const kerni_microkernel *microkernel = kerni_best_microkernel(w, job->rows);
    const bool is_dynamic = w->type == KERN_I8 && job->src_type == KERN_F32;
    work->job = job;
    work->stages_floats =
        options->activation > KERN_ACTIVATION_RELU || (is_dynamic && job->dst_type != KERN_F32);
    work->activations = (kerni_activations){
        .type = job->src_type,
        .data = job->src,
        .stride = job->src_stride,
        .inputs = w->inputs,
        .scaling = &options->src_scaling,
        .format = microkernel->activations,
        .packed_stride = reads_in_place(job, microkernel)
                             ? 0
                             : kerni_spread_stride(microkernel->k_group_bytes * w->k_groups),
        .needs_sums = w->has_zero_points};
    work->output = (kerni_output_stage){
        .weights = w,
        .bias = options->bias,
        .integer_bias = options->integer_bias,
        .type = work->stages_floats ? KERN_F32 : job->dst_type,
        .codes = &job->dst_codes,
        .has_relu = options->activation == KERN_ACTIVATION_RELU,
        .has_many_rows = job->rows >= LEAST_BLOCK_ROWS,
        .rows_differ = is_dynamic ||
                       (job->rows > 1 && (options->src_scaling.scales || options->src_scaling.zero_points)),
        .is_dynamic = is_dynamic};
    work->strips = (w->outputs + w->strip_outputs - 1) >> __builtin_ctz((unsigned)w->strip_outputs);
    const int32_t shares =
        kerni_share_count(ctx, kerni_capped_product(work->strips * w->strip_bytes,
                                                    1 + job->rows / KERNI_PRODUCTS_AS_SLOW_AS_A_BYTE));
    work->shares = shares;
    work->streams = kerni_weights_are_cold(w) && job->rows <= KERNI_MOST_STREAMING_ROWS;
    work->splits_rows =
        job->rows >= LEAST_BLOCK_ROWS * shares || work->strips < microkernel->panel_strips * shares;
    work->block_rows = block_rows_for(
        w, work->splits_rows ? kerni_share(job->rows, microkernel->tile_rows, 0, shares).end : job->rows,
        microkernel);
    work->microkernel = microkernel;
    work->rearranged_strip_bytes = kerni_rearranged_strip_bytes(microkernel, w->inputs);
    work->panel_strips = panel_strips_for(work);
    work->staged_stride = is_dynamic || work->stages_floats ? work->panel_strips * w->strip_outputs : 0;
}

kern_status kerni_cpu_linear(kern_context *ctx, const kerni_linear_job *job)
{
    linear_work work;
    plan(ctx, job, &work);
    kerni_arena needed = {0};
    take_workspace(&work, &needed);
    work.share_bytes = needed.used;
    _Alignas(KERNI_LINE) char on_stack[16384]; /* spares a call with no context an allocation */
    const int64_t bytes = kerni_capped_product(work.shares, work.share_bytes);
    void *scratch = on_stack;
    if (bytes > (int64_t)sizeof on_stack)
        KERNI_TRY(kerni_scratch_borrow(ctx, bytes, &scratch));
    work.scratch = scratch;
    kerni_run_shares(ctx, work.shares, run_share, &work);
    if (scratch != on_stack)
        kerni_scratch_return(ctx, scratch);
    return KERN_OK;
}
