/* Trains a table in host memory, with its hot rows cached on a GPU. With no GPU it runs on the CPU. */
#include <kern/kern.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 4000, DIM = 16, BATCH = 256, STEPS = 50 };
static const double rate = 0.002;

static void check(kern_status status)
{
    if (status != KERN_OK) {
        fprintf(stderr, "%s\n", kern_last_error());
        exit(EXIT_FAILURE);
    }
}

/* The loss is half the output's squared length, so its gradient is the output, and rows in use shrink. */
static void train(kern_context *ctx, const kern_table *table, const int32_t *indices)
{
    kern_rows out = {.format = KERN_ROW_F32, .count = BATCH, .dim = DIM};
    check(kern_alloc(ctx, sizeof(float[BATCH][DIM]), &out.data));
    for (int step = 0; step < STEPS; step++, indices += BATCH) {
        kern_bags bags = {.size = sizeof bags,
                          .batch = BATCH,
                          .index_type = KERN_I32,
                          .indices = indices,
                          .index_count = BATCH};
        check(kern_cache_prefetch(ctx, table, 1, &bags, &bags.ticket));
        check(kern_embedding_forward(ctx, table, 1, &bags, &out));
        check(kern_embedding_update(ctx, table, 1, &bags, &out, NULL, rate, NULL));
        check(kern_cache_release(ctx, table->cache, bags.ticket));
    }
    check(kern_cache_flush(ctx, table->cache));
    check(kern_synchronize(ctx));
    kern_free(ctx, out.data);
}

/* A step that names a row n times multiplies it by 1 - n * rate. */
static int count_wrong(const float *weights, const int32_t *indices)
{
    int wrong = 0;
    for (int row = 0; row < ROWS; row++) {
        double expected = 1;
        for (int step = 0; step < STEPS; step++) {
            int n = 0;
            for (int i = 0; i < BATCH; i++)
                n += indices[step * BATCH + i] == row;
            expected *= 1 - n * rate;
        }
        for (int col = 0; col < DIM; col++)
            wrong += !(fabs(weights[row * DIM + col] - expected) < 1e-5);
    }
    return wrong;
}

/* Any build of kern has both calls, and the one whose back end it lacks says so. */
static int open_gpu(kern_context **ctx)
{
    if (kern_cuda_context_create(0, NULL, ctx) == KERN_OK)
        return 1;
    printf("No NVIDIA GPU: %s\n", kern_last_error());
    if (kern_hip_context_create(0, NULL, ctx) == KERN_OK)
        return 1;
    printf("No AMD GPU: %s\n", kern_last_error());
    return 0;
}

int main(void)
{
    kern_context *ctx;
    int on_gpu = open_gpu(&ctx);
    if (!on_gpu) {
        puts("Using the CPU.");
        check(kern_cpu_context_create(NULL, &ctx));
    }
    kern_table table = {.size = sizeof table, .rows = {.format = KERN_ROW_F32, .count = ROWS, .dim = DIM}};
    check(kern_alloc_host(ctx, sizeof(float[ROWS][DIM]), &table.rows.data));
    float *weights = table.rows.data;
    for (int i = 0; i < ROWS * DIM; i++)
        weights[i] = 1;
    kern_cache_options options = {.size = sizeof options, .share = 0.1};
    if (on_gpu)
        check(kern_cache_create(ctx, &table.rows, 1, &options, &table.cache));

    void *indices; /* in host memory too, so that count_wrong() can read them */
    kern_zipf_options zipf = {.size = sizeof zipf, .rows = ROWS};
    check(kern_alloc_host(ctx, sizeof(int32_t[STEPS][BATCH]), &indices));
    check(kern_zipf(ctx, 1.05, KERN_I32, indices, (int64_t)STEPS * BATCH, &zipf));
    train(ctx, &table, indices);
    int wrong = count_wrong(weights, indices);
    printf("Trained for %d steps, with %d wrong weights.\n", STEPS, wrong);

    check(kern_cache_destroy(ctx, table.cache));
    kern_free(ctx, indices);
    kern_free(ctx, weights);
    kern_context_destroy(ctx);
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
