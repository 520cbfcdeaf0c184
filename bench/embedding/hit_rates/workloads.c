#include "workloads.h"

#include <err.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

enum { LINES_PER_BATCH = 250, FIRST_CRITEO_ID = 14 };

typedef struct id {
    int64_t key;
    int column;
    char token[];
} id;

static int by_column_and_token(const void *first, const void *second)
{
    const id *a = first, *b = second;
    return a->column != b->column ? a->column - b->column : strcmp(a->token, b->token);
}

/* Rows are numbered as they first appear. */
static int64_t key_of(workload *w, void **known, int column, const char *token)
{
    const size_t bytes = strlen(token) + 1;
    id *wanted = malloc(sizeof *wanted + bytes);
    if (!wanted)
        errx(EXIT_FAILURE, "out of memory");
    *wanted = (id){w->rows, column};
    memcpy(wanted->token, token, bytes);
    id *const *found = tsearch(wanted, known, by_column_and_token);
    if (!found)
        errx(EXIT_FAILURE, "out of memory");
    if (*found == wanted)
        w->rows++;
    else
        free(wanted);
    return (*found)->key;
}

static int first_id_in_header(char *line)
{
    int column = 0;
    for (const char *name; (name = strsep(&line, "\t")) && name[0] != 'C';)
        column++;
    return column;
}

static void add_line(workload *w, void **known, char *line, int first_id)
{
    char *field;
    for (int column = 0; (field = strsep(&line, "\t")); column++)
        for (const char *token; column >= first_id && (token = strsep(&field, "|\r\n"));)
            if (*token)
                add_lookup(w, key_of(w, known, column, token));
}

workload log_workload(const char *path)
{
    FILE *log = fopen(path, "r");
    if (!log)
        err(EXIT_FAILURE, "cannot read %s", path);
    workload w = {0};
    snprintf(w.name, sizeof w.name, "%s", basename(path));
    void *known = NULL;
    char *line = NULL;
    size_t room = 0;
    int first_id = FIRST_CRITEO_ID;
    for (int64_t lines = 0; getline(&line, &room, log) > 0;) {
        if (lines == 0 && strncmp(line, "label", 5) == 0) {
            first_id = first_id_in_header(line);
            continue;
        }
        if (lines++ % LINES_PER_BATCH == 0)
            begin_batch(&w);
        add_line(&w, &known, line, first_id);
    }
    if (w.rows == 0)
        errx(EXIT_FAILURE, "%s has no categorical ids", path);
    free(line);
    tdestroy(known, free);
    fclose(log);
    return w;
}
