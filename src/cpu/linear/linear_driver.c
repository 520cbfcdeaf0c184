/* The loops around the tiles of the packed GEMM, which kernels.h describes:
 *
 *     for each block of rows          run_share()
 *         stage the block             run_block()
 *         for each panel of strips
 *             for each tile of rows   run_panel()
 *                 multiply the tile
 *                 when the buffer of sums is full or the block ends, write the output
 *
 * A block of rows stays in the cache while each panel passes over it, so a panel comes from memory once for
 * each block. Threads split the rows, or for a small batch the strips. */
#include "cpu/linear/kernels.h"
#include "runtime/arena.h"
#include "runtime/status.h"

enum {
    /* The activations of a block take about this much, within the limits on its rows. */
    CODE_BLOCK_BYTES = 256 << 10,
    FLOAT_BLOCK_BYTES = 2 << 20,
    LEAST_BLOCK_ROWS = 48,
    MOST_BLOCK_ROWS = 1536,
    /* From this many rows on, it pays to convert a panel of f16 or bf16 to f32 once for the block. With
     * fewer, or on a CPU that converts for free, each tile converts the weights as it loads them. */
    LEAST_WIDENED_ROWS = 48,
    SUMS_BYTES = 12 << 10,      /* the buffer between the tiles and the output stage */
    ONE_ROW_PANEL_STRIPS = 128, /* a single row reuses no weights, so wide panels only save calls */
    PRODUCTS_AS_SLOW_AS_A_BYTE = 4
};

/* Each share's scratch. */
typedef struct workspace {
    char *codes; /* a block of staged rows, `codes_stride` apart */
    kerni_staged_row *staged;
    uint8_t *spare;
    char *widened; /* a panel converted to f32 */
} workspace;

typedef struct linear_work {
    const kerni_linear_job *job;
    int64_t strips, block_rows, codes_stride;
    int64_t widened_strip_bytes; /* 0 if panels are never widened */
    int32_t shares;
    bool splits_rows; /* whether the shares split the rows, or else the strips */
    char *scratch;
    int64_t share_bytes;
} linear_work;

static workspace take_workspace(const linear_work *work, kerni_arena *a)
{
    const kern_weights *w = work->job->weights;
    const int64_t staged_rows = w->type == KERN_I8 ? work->block_rows : 0;
    workspace own;
    own.codes = kerni_take(a, staged_rows, work->codes_stride);
    own.staged = kerni_take(a, staged_rows, sizeof *own.staged);
    own.spare = kerni_take(a, staged_rows ? w->inputs + KERNI_LINE : 0, 1);
    own.widened = kerni_take(a, KERNI_PANEL_STRIPS, work->widened_strip_bytes);
    return own;
}

/* Multiplies one panel by a block of rows, tile by tile. `tile` has the panel and the block's first row, and
 * `block` says where the results belong. `buffer` is block.data, writable. The first `strips_after` strips at
 * `next_panel` will be needed next. */
static void run_panel(const kerni_linear_job *job, kerni_linear_tile *tile, kerni_linear_sums block,
                      char *buffer, const char *next_panel, int64_t strips_after)
{
    const char *activations = tile->activations;
    const int64_t count = block.rows.end - block.rows.begin;
    kerni_linear_sums sums = block;
    sums.rows.end = sums.rows.begin;
    tile->rows = (int)kerni_min(count, KERNI_TILE_ROWS);
    for (int64_t done = 0, tiles_left = kerni_divide_up(count, KERNI_TILE_ROWS); tiles_left > 0;
         tiles_left--) {
        /* A tile of very few rows is slow, so the last tiles share the shortfall of rows evenly. */
        while ((tile->rows - 1) * tiles_left >= count - done)
            tile->rows--;
        /* Each of the last tiles prefetches one strip of the next panel. */
        tile->prefetch = tiles_left <= strips_after
                             ? next_panel + (tiles_left - 1) * job->weights->strip_bytes
                             : tile->weights;
        tile->activations = activations + done * tile->row_stride;
        tile->sums = buffer + (sums.rows.end - sums.rows.begin) * sums.stride;
        KERNI_BEST_WITH_DOT(multiply_tile)(tile);
        done += tile->rows;
        sums.rows.end += tile->rows;
        if (tiles_left == 1 ||
            (sums.rows.end - sums.rows.begin + KERNI_TILE_ROWS) * sums.stride > SUMS_BYTES) {
            KERNI_BEST(write_output)(job, &sums);
            sums.staged = block.staged ? block.staged + done : NULL;
            sums.rows.begin = sums.rows.end;
        }
    }
}

static void run_block(const linear_work *work, const workspace *own, kerni_span rows, kerni_span strips,
                      char *sums)
{
    const kerni_linear_job *job = work->job;
    const kern_weights *w = job->weights;
    const bool has_codes = w->type == KERN_I8,
               widens = work->widened_strip_bytes > 0 && rows.end - rows.begin >= LEAST_WIDENED_ROWS;
    const int64_t lanes = w->tier.lanes,
                  panel = rows.end - rows.begin == 1 ? ONE_ROW_PANEL_STRIPS : KERNI_PANEL_STRIPS;
    if (has_codes)
        KERNI_BEST(stage_activations)(job, rows, own->codes, work->codes_stride, own->staged, own->spare);
    for (int64_t strip = strips.begin; strip < strips.end; strip += panel) {
        const int64_t count = kerni_min(panel, strips.end - strip);
        const char *weights = w->strips + strip * w->strip_bytes;
        kerni_linear_tile tile = {.type = widens ? KERN_F32 : w->type,
                                  .k_group_size = w->tier.k_group_size,
                                  .strips = (int)count,
                                  .k_groups = w->k_groups,
                                  .activations =
                                      has_codes ? own->codes : job->src + rows.begin * job->src_stride,
                                  .weights = widens ? own->widened : weights,
                                  .row_stride = has_codes ? work->codes_stride : job->src_stride,
                                  .strip_bytes = widens ? work->widened_strip_bytes : w->strip_bytes,
                                  .sums_stride = 4 * lanes * panel};
        kerni_widen_kernel *widen = KERNI_BEST(widen_strip);
        for (int64_t s = 0; widens && s < count; s++)
            widen(w->type, weights + s * w->strip_bytes, (float *)(own->widened + s * tile.strip_bytes),
                  w->k_groups * lanes);
        const kerni_linear_sums block = {
            .data = sums,
            .stride = tile.sums_stride,
            .rows = rows,
            .columns = {strip * lanes, kerni_min((strip + count) * lanes, w->outputs)},
            .staged = has_codes ? own->staged : NULL};
        run_panel(job, &tile, block, sums, weights + count * w->strip_bytes,
                  kerni_min(strips.end - strip - count, KERNI_PANEL_STRIPS));
    }
}

static void run_share(void *state, int32_t share)
{
    const linear_work *work = state;
    const workspace own = take_workspace(work, &(kerni_arena){work->scratch, share * work->share_bytes});
    const kerni_span rows = work->splits_rows
                                ? kerni_share(work->job->rows, KERNI_TILE_ROWS, share, work->shares)
                                : (kerni_span){0, work->job->rows};
    const kerni_span strips = work->splits_rows
                                  ? (kerni_span){0, work->strips}
                                  : kerni_share(work->strips, KERNI_PANEL_STRIPS, share, work->shares);
    _Alignas(KERNI_LINE) char sums[SUMS_BYTES];
    for (int64_t first = rows.begin; first < rows.end && strips.begin < strips.end; first += work->block_rows)
        run_block(work, &own, (kerni_span){first, kerni_min(first + work->block_rows, rows.end)}, strips,
                  sums);
}

/* The height that cuts `rows` into about equal blocks of whole tiles. */
static int64_t block_rows_for(const kern_weights *w, int64_t rows)
{
    const int64_t fitting = (w->type == KERN_I8 ? CODE_BLOCK_BYTES : FLOAT_BLOCK_BYTES) / (4 * w->k_groups);
    const int64_t most = kerni_max(LEAST_BLOCK_ROWS, kerni_min(fitting, MOST_BLOCK_ROWS));
    return rows <= most
               ? rows
               : kerni_divide_up(rows, kerni_divide_up(rows, most) * KERNI_TILE_ROWS) * KERNI_TILE_ROWS;
}

kern_status kerni_cpu_linear(kern_context *ctx, const kerni_linear_job *job)
{
    const kern_weights *w = job->weights;
    linear_work work = {.job = job,
                        .strips = kerni_divide_up(w->outputs, w->tier.lanes),
                        .codes_stride = kerni_spread_stride(4 * w->k_groups)};
    work.shares = kerni_share_count(
        ctx, kerni_capped_product(work.strips * w->strip_bytes, 1 + job->rows / PRODUCTS_AS_SLOW_AS_A_BYTE));
    work.splits_rows =
        job->rows >= LEAST_BLOCK_ROWS * work.shares || work.strips < KERNI_PANEL_STRIPS * work.shares;
    work.block_rows = block_rows_for(
        w, work.splits_rows ? kerni_share(job->rows, KERNI_TILE_ROWS, 0, work.shares).end : job->rows);
    if (kerni_dtype_size(w->type) == 2 && !w->tier.converts_freely && work.block_rows >= LEAST_WIDENED_ROWS)
        work.widened_strip_bytes = kerni_spread_stride(4 * w->k_groups * w->tier.lanes);

    kerni_arena needed = {0};
    take_workspace(&work, &needed);
    work.share_bytes = needed.used;
    _Alignas(KERNI_LINE) char on_stack[8192]; /* spares a call with no context an allocation */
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
