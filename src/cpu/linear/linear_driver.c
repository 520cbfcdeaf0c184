/* The loops around the tiles. A block of rows stays in the cache while each panel of weights passes over it,
 * so a panel comes from memory once for each block. */
#include "cpu/linear/kernels.h"
#include "runtime/arena.h"
#include "runtime/status.h"

enum {
    CODE_BLOCK_BYTES = 256 << 10,
    FLOAT_BLOCK_BYTES = 2 << 20,
    LEAST_BLOCK_ROWS = 48,
    MOST_BLOCK_ROWS = 1536,
    LEAST_WIDENED_ROWS = 48, /* below this, tiles convert f16 and bf16 as they go */
    SUMS_BYTES = 12 << 10,
    STRIPS_FOR_ONE_ROW = 128,
    PRODUCTS_AS_SLOW_AS_A_BYTE = 4
};

/* What a share has of its own. */
typedef struct workspace {
    char *codes;
    kerni_staged_row *staged;
    uint8_t *spare;
    char *widened;
} workspace;

typedef struct linear_work {
    const kerni_linear_job *job;
    int64_t strips, block_rows, codes_stride, widened_strip_bytes;
    int32_t shares;
    bool shares_rows; /* or else strips */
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

/* Takes the tile's strips down a block of rows. Tiles fill `memory` with sums, which are then finished
 * together. */
static void run_panel(const kerni_linear_job *job, kerni_linear_tile *tile, kerni_linear_sums block,
                      char *memory, const char *next_panel, int64_t strips_after)
{
    const char *activations = tile->activations;
    const int64_t count = block.rows.end - block.rows.begin;
    kerni_linear_sums sums = block;
    sums.rows.end = sums.rows.begin;
    tile->rows = (int)kerni_min(count, KERNI_TILE_ROWS);
    for (int64_t done = 0, left = kerni_divide_up(count, KERNI_TILE_ROWS); left > 0; left--) {
        /* The last tiles share the shortfall, since a low one is slow. They each ask for a strip of the next
         * panel. */
        while ((tile->rows - 1) * left >= count - done)
            tile->rows--;
        tile->ahead =
            left <= strips_after ? next_panel + (left - 1) * job->weights->strip_bytes : tile->weights;
        tile->activations = activations + done * tile->row_stride;
        tile->sums = memory + (sums.rows.end - sums.rows.begin) * sums.stride;
        KERNI_BEST_WITH_DOT(multiply_tile)(tile);
        done += tile->rows;
        sums.rows.end += tile->rows;
        if (left == 1 || (sums.rows.end - sums.rows.begin + KERNI_TILE_ROWS) * sums.stride > SUMS_BYTES) {
            KERNI_BEST(finish_sums)(job, &sums);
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
                  panel = rows.end - rows.begin == 1 ? STRIPS_FOR_ONE_ROW : KERNI_PANEL_STRIPS;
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
        const kerni_linear_sums block = {sums,
                                         tile.sums_stride,
                                         rows,
                                         {strip * lanes, kerni_min((strip + count) * lanes, w->outputs)},
                                         has_codes ? own->staged : NULL};
        run_panel(job, &tile, block, sums, weights + count * w->strip_bytes,
                  kerni_min(strips.end - strip - count, KERNI_PANEL_STRIPS));
    }
}

static void run_share(void *state, int32_t share)
{
    const linear_work *work = state;
    const workspace own = take_workspace(work, &(kerni_arena){work->scratch, share * work->share_bytes});
    const kerni_span rows = work->shares_rows
                                ? kerni_share(work->job->rows, KERNI_TILE_ROWS, share, work->shares)
                                : (kerni_span){0, work->job->rows};
    const kerni_span strips = work->shares_rows
                                  ? (kerni_span){0, work->strips}
                                  : kerni_share(work->strips, KERNI_PANEL_STRIPS, share, work->shares);
    _Alignas(KERNI_LINE) char sums[SUMS_BYTES];
    for (int64_t first = rows.begin; first < rows.end && strips.begin < strips.end; first += work->block_rows)
        run_block(work, &own, (kerni_span){first, kerni_min(first + work->block_rows, rows.end)}, strips,
                  sums);
}

/* Blocks of about equal height, in whole tiles. */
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
    work.shares_rows =
        job->rows >= LEAST_BLOCK_ROWS * work.shares || work.strips < KERNI_PANEL_STRIPS * work.shares;
    work.block_rows = block_rows_for(
        w, work.shares_rows ? kerni_share(job->rows, KERNI_TILE_ROWS, 0, work.shares).end : job->rows);
    if (kerni_dtype_size(w->type) == 2 && !w->tier.converts_freely && work.block_rows >= LEAST_WIDENED_ROWS)
        work.widened_strip_bytes = kerni_spread_stride(4 * w->k_groups * w->tier.lanes);

    kerni_arena needed = {0};
    take_workspace(&work, &needed);
    work.share_bytes = needed.used;
    _Alignas(KERNI_LINE) char little[8192]; /* spares a call with no context an allocation */
    const int64_t bytes = kerni_capped_product(work.shares, work.share_bytes);
    void *scratch = little;
    if (bytes > (int64_t)sizeof little)
        KERNI_TRY(kerni_scratch_borrow(ctx, bytes, &scratch));
    work.scratch = scratch;
    kerni_run_shares(ctx, work.shares, run_share, &work);
    if (scratch != little)
        kerni_scratch_return(ctx, scratch);
    return KERN_OK;
}
