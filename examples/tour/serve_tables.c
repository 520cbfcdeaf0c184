/* Serves 4-bit tables to several clients at once. kern starts no threads: each client has a context, and all
 * the contexts borrow the host's pool, which here is OpenMP's. Build with -fopenmp. */
#include <kern/kern.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { TABLES = 2, ROWS = 5000, DIM = 64, WIDTH = TABLES * DIM, CLIENTS = 3, THREADS = 4 };
enum { BATCH = 512, BAG = 20, LOOKUPS = TABLES * BATCH * BAG };

static float originals[TABLES][ROWS][DIM], pooled[CLIENTS][BATCH][WIDTH];
static int32_t requests[CLIENTS][TABLES][BATCH][BAG];

static void check(kern_status status)
{
    if (status != KERN_OK) {
        fprintf(stderr, "%s\n", kern_last_error());
        exit(EXIT_FAILURE);
    }
}

/* Idle threads of OpenMP's pool take kern's tasks. The loop ends when all are done. */
static void parallel_for(void *pool, int32_t count, kern_task *task, void *work)
{
    (void)pool;
#pragma omp taskloop grainsize(1)
    for (int32_t i = 0; i < count; i++)
        task(work, i);
}

static kern_table make_table(int t)
{
    for (int row = 0; row < ROWS; row++)
        for (int col = 0; col < DIM; col++)
            originals[t][row][col] = (float)rand() / (float)RAND_MAX;
    kern_rows floats = {.format = KERN_ROW_F32, .data = originals[t], .count = ROWS, .dim = DIM};
    kern_rows packed = {.format = KERN_ROW_Q4, .count = ROWS, .dim = DIM};
    check(kern_alloc_table(NULL, ROWS * kern_row_bytes(KERN_ROW_Q4, DIM), &packed.data));
    check(kern_rows_convert(NULL, &floats, &packed, NULL));
    return (kern_table){.size = sizeof(kern_table), .rows = packed};
}

/* Threads may share a set of tables, but not a context. A server would keep a context for each thread. */
static void serve(const kern_table_set *set, int client)
{
    kern_cpu_options options = {.size = sizeof options, .threads = THREADS, .parallel_for = parallel_for};
    kern_context *ctx;
    check(kern_cpu_context_create(&options, &ctx));
    kern_bags bags = {.size = sizeof bags,
                      .batch = BATCH, /* the bags are equally long, so they need no offsets */
                      .index_type = KERN_I32,
                      .indices = requests[client],
                      .index_count = LOOKUPS};
    kern_rows out = {.format = KERN_ROW_F32, .data = pooled[client], .count = BATCH, .dim = WIDTH};
    check(kern_table_set_forward(ctx, set, &bags, &out));
    kern_context_destroy(ctx);
}

/* Rows in [0, 1] have steps of at most 1/15, and each lookup is off by at most half a step. */
static int count_wrong(int client)
{
    int wrong = 0;
    for (int b = 0; b < BATCH; b++)
        for (int col = 0; col < WIDTH; col++) {
            float exact = 0;
            for (int i = 0; i < BAG; i++)
                exact += originals[col / DIM][requests[client][col / DIM][b][i]][col % DIM];
            wrong += !(fabsf(pooled[client][b][col] - exact) <= BAG / 30.0f);
        }
    return wrong;
}

int main(void)
{
    kern_table tables[TABLES] = {make_table(0), make_table(1)};
    kern_table_set *set; /* the tables are checked here, and not again for each request */
    check(kern_table_set_create(NULL, tables, TABLES, NULL, 0, &set));
    for (int client = 0; client < CLIENTS; client++) {
        kern_zipf_options zipf = {.size = sizeof zipf, .seed = client, .rows = ROWS};
        check(kern_zipf(NULL, 1.05, KERN_I32, requests[client], LOOKUPS, &zipf));
    }
    int wrong = 0;
#pragma omp parallel for num_threads(THREADS) reduction(+ : wrong)
    for (int client = 0; client < CLIENTS; client++) {
        serve(set, client);
        wrong += count_wrong(client);
    }
    kern_table_set_destroy(set);
    for (int t = 0; t < TABLES; t++)
        kern_free(NULL, tables[t].rows.data);
    printf("Served %d clients, with %d wrong sums.\n", CLIENTS, wrong);
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
