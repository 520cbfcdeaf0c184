/* The loops around the microkernels for weights in groups, which kernels.h describes:
 *
 *     for each block of rows                     run_share()
 *         pack the block's tiles                 pack_block()
 *         for each panel of outputs
 *             for each tile                      run_panel()
 *                 multiply, add the outliers, and write the results
 *
 * A block stays in L2 while the panels pass over it. Threads split the rows, or for a small batch the
 * outputs. */
#include "cpu/linear/groups/kernels.h"
#include "runtime/status.h"

enum {
    BLOCK_BYTES = 384 << 10,
    LEAST_BLOCK_ROWS = 32,
    MOST_BLOCK_ROWS = 512,
    /* One row takes wider panels, to spare calls, if their strips are so short that the weights for its
     * outliers are still in the cache. */
    SHORT_STRIP_BYTES = 8 << 10,
    PRODUCTS_AS_SLOW_AS_A_BYTE = 2
};

/* Each share's scratch. */
typedef struct workspace {
    char *tiles;
    kerni_group_outlier *outliers; /* of all the block's rows */
    int64_t *outlier_offsets;      /* where each row's start, and where the last row's end */
    kerni_group_packer_scratch packer;
} workspace;

typedef struct linear_work {
    const kerni_linear_job *job;
    const kerni_group_microkernel *microkernel;
    int64_t row_bytes, block_rows, outlier_room;
    int32_t shares;
    bool splits_rows; /* whether the shares split the rows, or else the outputs */
    char *scratch;
    int64_t share_bytes;
} linear_work;

KERNI_INLINE workspace take_workspace(const linear_work *work, kerni_arena *a)
{
    const int64_t padded = kerni_round_up(work->job->weights->inputs, 64);
    workspace own;
    own.tiles = kerni_take(a, work->block_rows, work->row_bytes);
    own.outlier_offsets = kerni_take(a, work->block_rows + 1, sizeof *own.outlier_offsets);
    own.packer.kept = kerni_take(a, padded, sizeof *own.packer.kept);
    own.packer.levels = kerni_take(a, padded, sizeof *own.packer.levels);
    own.packer.found = kerni_take(a, padded, sizeof *own.packer.found);
    own.outliers = kerni_take(a, work->outlier_room, sizeof *own.outliers);
    return own;
}

/* The height of the next tile, when a block has `rows` left. */
static inline int tile_rows_for(const linear_work *work, int64_t rows)
{
    return (int)kerni_power_of_two_up_to(kerni_min(rows, work->microkernel->tile_rows));
}

/* Returns the row at which it stopped, which is before the end only if the room for outliers ran short. */
static int64_t pack_block(const linear_work *work, const workspace *own, kerni_span rows)
{
    const kerni_linear_job *job = work->job;
    kerni_packed_row to = {.code_excess = work->microkernel->code_excess};
    int64_t *offset = own->outlier_offsets;
    *offset = 0; // NOLINT(clang-analyzer-core.NullDereference): only an arena that measures gives NULL
    for (int64_t first = rows.begin; first < rows.end; first += to.rows) {
        to.tile = own->tiles + (first - rows.begin) * work->row_bytes;
        to.rows = tile_rows_for(work, rows.end - first);
        if (*offset + to.rows * job->weights->inputs > work->outlier_room)
            return first;
        for (to.row = 0; to.row < to.rows; to.row++, offset++) {
            const char *row = job->src + (first + to.row) * job->src_stride;
            to.outliers = own->outliers + *offset;
            offset[1] = *offset + KERNI_BEST(pack_group_row)(job->weights, row, &to, &own->packer);
        }
    }
    return rows.end;
}

static void run_panel(const linear_work *work, const workspace *own, kerni_span rows, kerni_span columns)
{
    const kerni_linear_job *job = work->job;
    const kern_weights *w = job->weights;
    _Alignas(KERNI_LINE) float sums[KERNI_GROUP_TILE_ROWS * KERNI_GROUP_PANEL];
    kerni_group_tile tile = {.weights = w,
                             .columns = columns.end - columns.begin,
                             .strips = kerni_strip_of(w, columns.begin),
                             .sums = sums};
    kerni_float_tile results = {.columns = tile.columns,
                                .values = sums,
                                .stride = KERNI_GROUP_PANEL,
                                .bias = job->options.bias ? job->options.bias + columns.begin : NULL,
                                .dst_stride = job->dst_stride};
    for (int64_t first = rows.begin; first < rows.end; first += results.rows) {
        results.rows = tile_rows_for(work, rows.end - first);
        tile.activations = own->tiles + (first - rows.begin) * work->row_bytes;
        /* The first tile is the tallest, so it has the most time to fetch the next panel. */
        tile.prefetch_offset =
            first == rows.begin ? KERNI_GROUP_PANEL / KERNI_STRIP_OUTPUTS * w->strip_bytes : 0;
        work->microkernel->multiply[kerni_bit_width(results.rows) - 1](&tile);
        const int64_t *offsets = own->outlier_offsets + (first - rows.begin);
        for (int64_t r = 0; r < results.rows; r++) {
            // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only an arena that measures gives NULL
            const int64_t count = offsets[r + 1] - offsets[r];
            float *row_sums = sums + r * KERNI_GROUP_PANEL;
            if (count > 0)
                KERNI_BEST(add_group_outliers)(&tile, own->outliers + offsets[r], count, row_sums);
        }
        results.dst = job->dst + first * job->dst_stride + columns.begin * kerni_dtype_size(job->dst_type);
        KERNI_BEST(write_floats)(kerni_float_output_of(job), &results);
    }
}

static void run_share(void *state, int32_t share)
{
    const linear_work *work = state;
    const workspace own = take_workspace(work, &(kerni_arena){work->scratch, share * work->share_bytes});
    kerni_span rows = {0, work->job->rows}, outputs = {0, work->job->weights->outputs};
    if (work->splits_rows)
        rows = kerni_share(rows.end, KERNI_GROUP_TILE_ROWS, share, work->shares);
    else
        outputs = kerni_share(outputs.end, KERNI_GROUP_PANEL, share, work->shares);
    const bool has_short_strips = work->job->weights->strip_bytes <= SHORT_STRIP_BYTES;
    for (kerni_span block = {.begin = rows.begin}; block.begin < rows.end && outputs.begin < outputs.end;
         block.begin = block.end) {
        block.end = kerni_min(block.begin + work->block_rows, rows.end);
        block.end = pack_block(work, &own, block);
        const bool is_wide = has_short_strips && block.end - block.begin == 1;
        const int64_t width = is_wide ? KERNI_GROUP_TILE_ROWS * KERNI_GROUP_PANEL : KERNI_GROUP_PANEL;
        for (int64_t column = outputs.begin; column < outputs.end; column += width)
            run_panel(work, &own, block, (kerni_span){column, kerni_min(column + width, outputs.end)});
    }
}

/* The height that cuts `rows` into about equal blocks of whole tiles. */
static int64_t block_rows_for(int64_t rows, int64_t row_bytes)
{
    if (rows <= LEAST_BLOCK_ROWS)
        return rows;
    const int64_t most = kerni_max(LEAST_BLOCK_ROWS, kerni_min(BLOCK_BYTES / row_bytes, MOST_BLOCK_ROWS));
    return kerni_round_up(kerni_divide_up(rows, kerni_divide_up(rows, most)), KERNI_GROUP_TILE_ROWS);
}

kern_status kerni_cpu_group_linear(kern_context *ctx, const kerni_linear_job *job)
{
    const kern_weights *w = job->weights;
    const int32_t shares =
        kerni_share_count(ctx, kerni_capped_product(w->bytes, 1 + job->rows / PRODUCTS_AS_SLOW_AS_A_BYTE));
    linear_work work = {.job = job,
                        .microkernel = KERNI_BEST_WITH_DOT(group_microkernel_for)(w->bits),
                        .row_bytes = kerni_packed_row_bytes(w),
                        .shares = shares,
                        .splits_rows = job->rows >= LEAST_BLOCK_ROWS * (int64_t)shares ||
                                       w->outputs < KERNI_GROUP_PANEL * (int64_t)shares};
    work.block_rows = block_rows_for(
        work.splits_rows ? kerni_share(job->rows, KERNI_GROUP_TILE_ROWS, 0, shares).end : job->rows,
        work.row_bytes);
    /* There is room for a tile that is all outliers, and for a sixteenth of the block's values. */
    work.outlier_room =
        (kerni_min(work.block_rows, KERNI_GROUP_TILE_ROWS) + work.block_rows / 16) * w->inputs;
    kerni_arena needed = {0};
    take_workspace(&work, &needed);
    work.share_bytes = needed.used;
    _Alignas(KERNI_LINE) char on_stack[8192]; /* spares a call with no context an allocation */
    const int64_t bytes = kerni_capped_product(shares, work.share_bytes);
    void *scratch = on_stack;
    if (bytes > (int64_t)sizeof on_stack)
        KERNI_TRY(kerni_scratch_borrow(ctx, bytes, &scratch));
    work.scratch = scratch;
    kerni_run_shares(ctx, shares, run_share, &work);
    if (scratch != on_stack)
        kerni_scratch_return(ctx, scratch);
    return KERN_OK;
}
