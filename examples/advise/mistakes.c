#include "mistakes.h"

#include <stdlib.h>
#include <sys/mman.h>

enum {
    WIDTH = 512,        /* of the layer that is packed for each call */
    ODD_WIDTH = 250,    /* not a multiple of 16 */
    PADDED_WIDTH = 256, /* the next multiple of 16 */
    BATCH = 8,
    TOKENS = 32768, /* rows of WIDTH activations */
    TABLES = 32,
    SMALL_ROWS = 1000,
    LARGE_ROWS = 1 << 21,
    DIM = 16, /* a row is one cache line */
    BAGS = 128,
    LOOKUPS = BAGS * 16
};

static const int64_t large_bytes = (int64_t)LARGE_ROWS * DIM * sizeof(float);

static float *activations, *out, *min, *max, *scales;
static int8_t *codes;
static int32_t *zero_points, *small_indices, *large_indices;
static float *on_small_pages, *on_huge_pages;
static kern_weights *packed, *odd_layer, *padded_layer;

static kern_weights *pack(kern_context *ctx, int64_t width)
{
    const kern_weights_options options = {.size = sizeof options, .scaling.scale = 0.01F};
    kern_weights *weights;
    must(kern_weights_pack(ctx, KERN_I8, activations, width, width, 0, &options, &weights));
    return weights;
}

static void apply(kern_context *ctx, const kern_weights *weights)
{
    must(kern_linear(ctx, weights, BATCH, KERN_F32, activations, 0, KERN_F32, out, 0, NULL));
}

static void pack_for_each_call(kern_context *ctx, int step, bool as_advised)
{
    (void)step;
    kern_weights *fresh = as_advised ? NULL : pack(ctx, WIDTH);
    apply(ctx, as_advised ? packed : fresh);
    kern_weights_destroy(ctx, fresh);
}

static void use_odd_widths(kern_context *ctx, int step, bool as_advised)
{
    (void)step;
    apply(ctx, as_advised ? padded_layer : odd_layer);
}

/* Runs only on every 50th step, since its data is larger than the caches. */
static void quantize_in_three_calls(kern_context *ctx, int step, bool as_advised)
{
    if (step % 50 != 0)
        return;
    if (as_advised) {
        must(kern_quantize_dynamic_channels(ctx, KERN_F32, activations, KERN_I8, codes, 1, TOKENS, WIDTH,
                                            NULL, scales, zero_points));
        return;
    }
    must(kern_min_max_channels(ctx, KERN_F32, activations, 1, TOKENS, WIDTH, min, max));
    must(kern_choose_qparams_channels(ctx, min, max, TOKENS, KERN_I8, NULL, scales, zero_points));
    must(kern_quantize_channels(ctx, KERN_F32, activations, KERN_I8, codes, 1, TOKENS, WIDTH,
                                &(kern_channel_qparams){.scales = scales, .zero_points = zero_points}));
}

static void look_up_table_by_table(kern_context *ctx, int step, bool as_advised)
{
    const int32_t *indices = small_indices + step * TABLES * BATCH;
    kern_table tables[TABLES];
    for (int t = 0; t < TABLES; t++)
        tables[t] = (kern_table){.size = sizeof *tables,
                                 .rows = {.format = KERN_ROW_F32,
                                          .data = activations + t * SMALL_ROWS * DIM,
                                          .count = SMALL_ROWS,
                                          .dim = DIM}};
    if (as_advised) {
        const kern_bags bags = {.size = sizeof bags,
                                .batch = BATCH,
                                .indices = indices,
                                .index_count = TABLES * BATCH,
                                .index_type = KERN_I32};
        must(kern_embedding_forward(
            ctx, tables, TABLES, &bags,
            &(kern_rows){.format = KERN_ROW_F32, .data = out, .count = BATCH, .dim = TABLES * DIM}));
        return;
    }
    for (int t = 0; t < TABLES; t++)
        must(kern_embedding_bag(ctx, &tables[t].rows, KERN_POOL_SUM, KERN_I32, indices + t * BATCH, BATCH,
                                NULL, BATCH, out + t * BATCH * DIM));
}

static void look_up_large(kern_context *ctx, int step, float *data)
{
    must(kern_embedding_bag(
        ctx, &(kern_rows){.format = KERN_ROW_F32, .data = data, .count = LARGE_ROWS, .dim = DIM},
        KERN_POOL_SUM, KERN_I32, large_indices + step * LOOKUPS, LOOKUPS, NULL, BAGS, out));
}

static void use_small_pages(kern_context *ctx, int step, bool as_advised)
{
    look_up_large(ctx, step, as_advised ? on_huge_pages : on_small_pages);
}

/* The slow table starts 16 bytes into a cache line, as a large block from malloc() does. */
static void straddle_lines(kern_context *ctx, int step, bool as_advised)
{
    look_up_large(ctx, step, as_advised ? on_huge_pages : on_huge_pages + 4);
}

const mistake mistakes[] = {
    {.pattern = "repeated_packing", .run_step = pack_for_each_call},
    {.pattern = "unaligned_layer", .run_step = use_odd_widths},
    {.pattern = "range_then_quantize", .run_step = quantize_in_three_calls},
    {.pattern = "lookup_loop", .run_step = look_up_table_by_table},
    {.pattern = "small_pages", .run_step = use_small_pages},
    {.pattern = "straddling_rows", .run_step = straddle_lines},
};

/* ---- The data ---- */

/* What allocate() has given, for free_data(). */
static void *blocks[16];
static int block_count;

static void *allocate(kern_context *ctx, int64_t bytes)
{
    must(kern_alloc_table(ctx, bytes, &blocks[block_count]));
    return blocks[block_count++];
}

static float *fill(float *values, int64_t bytes)
{
    for (int64_t i = 0; i < bytes / F32_BYTES; i++)
        values[i] = (float)(i % 251) / 64 - 1;
    return values;
}

static float *new_floats(kern_context *ctx, int64_t bytes) { return fill(allocate(ctx, bytes), bytes); }

static int32_t *draw_indices(kern_context *ctx, int64_t count, int32_t rows)
{
    int32_t *indices = allocate(ctx, I32_BYTES * count);
    for (int64_t i = 0; i < count; i++)
        indices[i] = (int32_t)(lrand48() % rows);
    return indices;
}

void make_data(kern_context *ctx)
{
    activations = new_floats(ctx, F32_BYTES * TOKENS * WIDTH);
    codes = (int8_t *)new_floats(ctx, TOKENS * WIDTH);
    out = new_floats(ctx, F32_BYTES * BATCH * WIDTH);
    min = allocate(ctx, F32_BYTES * TOKENS);
    max = allocate(ctx, F32_BYTES * TOKENS);
    scales = allocate(ctx, F32_BYTES * TOKENS);
    zero_points = allocate(ctx, I32_BYTES * TOKENS);
    small_indices = draw_indices(ctx, MAX_STEPS * TABLES * BATCH, SMALL_ROWS);
    large_indices = draw_indices(ctx, MAX_STEPS * LOOKUPS, LARGE_ROWS);
    on_huge_pages = new_floats(ctx, large_bytes + 64);

    /* malloc() gives such small pages too, unless Linux gives every program huge pages. */
    on_small_pages =
        mmap(NULL, (size_t)large_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (on_small_pages == MAP_FAILED)
        die("out of memory");
    madvise(on_small_pages, (size_t)large_bytes, MADV_NOHUGEPAGE);
    fill(on_small_pages, large_bytes);

    packed = pack(ctx, WIDTH);
    odd_layer = pack(ctx, ODD_WIDTH);
    padded_layer = pack(ctx, PADDED_WIDTH);
}

void free_data(kern_context *ctx)
{
    kern_weights_destroy(ctx, packed);
    kern_weights_destroy(ctx, odd_layer);
    kern_weights_destroy(ctx, padded_layer);
    munmap(on_small_pages, (size_t)large_bytes);
    while (block_count > 0)
        kern_free(ctx, blocks[--block_count]);
}
