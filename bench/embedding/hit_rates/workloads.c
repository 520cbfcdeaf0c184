#include "workloads.h"

#include <err.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "examples/dlrm/log.h"
#include "kern/statistics.h"

/* Makes room for one more element. The room doubles whenever `count` reaches a power of two. */
static void *grown(void *array, int64_t count, size_t size)
{
    if ((count & (count - 1)) == 0 && !(array = reallocarray(array, 2 * (size_t)count + 1, size)))
        errx(EXIT_FAILURE, "out of memory");
    return array;
}

static void begin_batch(workload *w)
{
    w->batches = grown(w->batches, w->count, sizeof *w->batches);
    w->batches[w->count++] = (batch){0};
}

static void add_lookup(workload *w, int64_t key)
{
    batch *b = &w->batches[w->count - 1];
    b->keys = grown(b->keys, b->count, sizeof *b->keys);
    b->keys[b->count++] = key;
}

void free_workload(workload *w)
{
    while (w->count > 0)
        free(w->batches[--w->count].keys);
    free(w->batches);
}

/* From 0 on. `options` counts the draws. */
static int64_t next_rank(double exponent, kern_zipf_options *options)
{
    enum { BLOCK = 4096 };
    static int64_t block[BLOCK];
    if (options->first % BLOCK == 0 && kern_zipf(NULL, exponent, KERN_I64, block, BLOCK, options) != KERN_OK)
        errx(EXIT_FAILURE, "%s", kern_last_error());
    return block[options->first++ % BLOCK] - 1;
}

workload zipf_workload(double exponent, bool folded)
{
    enum { BATCHES = 400, TABLES = 4, ROWS = 100000, LOOKUPS = 512 * 20 };
    workload w = {.rows = (int64_t)TABLES * ROWS};
    snprintf(w.name, sizeof w.name, "Zipf %g%s", exponent, folded ? ", folded" : "");
    kern_zipf_options options = {.size = sizeof options, .seed = 1};
    while (w.count < BATCHES) {
        begin_batch(&w);
        for (int64_t drawn = 0; drawn < (int64_t)TABLES * LOOKUPS;) {
            const int64_t rank = next_rank(exponent, &options);
            if (folded || rank < ROWS)
                add_lookup(&w, drawn++ / LOOKUPS * ROWS + rank % ROWS);
        }
    }
    return w;
}

/* ---- Logs ---- */

enum { LINES_PER_BATCH = 250 };

typedef struct id {
    int64_t key, column;
    uint64_t token;
} id;

static int by_column_and_token(const void *first, const void *second)
{
    const id *a = first, *b = second;
    return a->column != b->column ? (int)(a->column - b->column)
                                  : (a->token > b->token) - (a->token < b->token);
}

/* Rows are numbered as they first appear. */
static int64_t key_of(workload *w, void **known, int64_t column, uint64_t token)
{
    id *wanted = malloc(sizeof *wanted);
    if (!wanted)
        errx(EXIT_FAILURE, "out of memory");
    *wanted = (id){.key = w->rows, .column = column, .token = token};
    id *const *found = tsearch(wanted, known, by_column_and_token);
    if (!found)
        errx(EXIT_FAILURE, "out of memory");
    if (*found == wanted)
        w->rows++;
    else
        free(wanted);
    return (*found)->key;
}

workload log_workload(const char *path)
{
    click_log log = log_read(path);
    workload w = {0};
    snprintf(w.name, sizeof w.name, "%s", basename(path));
    void *known = NULL;
    for (int64_t line = 0; line < log.rows; line++) {
        if (line % LINES_PER_BATCH == 0)
            begin_batch(&w);
        for (int64_t c = 0; c < log.column_count; c++) {
            const log_column *column = &log.columns[c];
            if (!column->starts)
                continue;
            for (int64_t i = column->starts[line]; i < column->starts[line + 1]; i++)
                add_lookup(&w, key_of(&w, &known, c, column->tokens[i]));
        }
    }
    if (w.rows == 0)
        errx(EXIT_FAILURE, "%s has no categorical ids", path);
    tdestroy(known, free);
    log_free(&log);
    return w;
}
