#include "schema.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static int by_hash(const void *left, const void *right)
{
    const uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Orders features as I1, I2... I10, then C1, C2... */
static int by_name(const void *left, const void *right)
{
    const char *a = ((const feature *)left)->name, *b = ((const feature *)right)->name;
    return *a != *b ? *b - *a : strverscmp(a, b);
}

static feature feature_of(device *d, const log_column *column, int64_t rows)
{
    feature f = {.name = column->name};
    const int64_t count = column->starts ? column->starts[rows] : 0;
    if (count == 0)
        return f;
    uint64_t *tokens =
        memcpy(host_alloc(d, U64_BYTES * count), column->tokens, (size_t)count * sizeof *tokens);
    qsort(tokens, (size_t)count, sizeof *tokens, by_hash);
    for (int64_t i = 0; i < count; i++)
        if (i == 0 || tokens[i] != tokens[i - 1])
            tokens[f.token_count++] = tokens[i];
    f.tokens = tokens;
    return f;
}

schema schema_of(device *d, const click_log *log, int64_t rows)
{
    schema s = {.features = host_alloc(d, log->column_count * (int64_t)sizeof *s.features)};
    const log_column *labels = log_column_named(log, "label");
    for (const log_column *column = log->columns; column < log->columns + log->column_count; column++) {
        if (column == labels)
            continue;
        s.features[s.numbers + s.tables] = feature_of(d, column, rows);
        ++*(column->starts ? &s.tables : &s.numbers);
    }
    qsort(s.features, (size_t)(s.numbers + s.tables), sizeof *s.features, by_name);
    return s;
}

static dlrm_batch new_batch(const feeder *f, int64_t max_tokens, void *(*alloc)(device *, int64_t))
{
    return (dlrm_batch){.numbers = alloc(f->device, F32_BYTES * f->capacity * schema_width(f->schema)),
                        .labels = alloc(f->device, F32_BYTES * f->capacity),
                        .indices = alloc(f->device, I64_BYTES * max_tokens),
                        .offsets = alloc(f->device, I64_BYTES * (f->schema->tables * f->capacity + 1))};
}

feeder feeder_create(device *d, const schema *s, const click_log *log, int64_t capacity)
{
    feeder f = {.device = d,
                .schema = s,
                .labels = log_column_named(log, "label"),
                .columns = host_alloc(d, (s->numbers + s->tables) * (int64_t)sizeof(log_column *)),
                .capacity = capacity < log->rows ? capacity : log->rows};
    int64_t all_tokens = 0;
    for (int64_t i = 0; i < s->numbers + s->tables; i++) {
        f.columns[i] = log_column_named(log, s->features[i].name);
        all_tokens += i < s->numbers ? 0 : f.columns[i]->starts[log->rows];
    }
    const int64_t batch_tokens =
        f.capacity * log->max_tokens < all_tokens ? f.capacity * log->max_tokens : all_tokens;
    f.staged = new_batch(&f, batch_tokens, host_alloc);
    f.batch = new_batch(&f, batch_tokens, device_alloc);
    return f;
}

/* Counts span many orders of magnitude, so the model sees their logarithms. */
static void stage_numbers(feeder *f, int64_t first)
{
    float *to = f->staged.numbers;
    for (int64_t row = first; row < first + f->staged.count; row++) {
        for (int64_t i = 0; i < f->schema->numbers; i++) {
            const float x = f->columns[i]->numbers[row];
            *to++ = copysignf(log1pf(fabsf(x)), x);
        }
    }
}

/* The token's row, or -1, which kern's lookups skip. */
static int64_t row_of(const feature *table, uint64_t token)
{
    if (table->token_count == 0)
        return -1;
    const uint64_t *found = bsearch(&token, table->tokens, (size_t)table->token_count, sizeof token, by_hash);
    return found ? found - table->tokens : -1;
}

static void stage_bags(feeder *f, int64_t first)
{
    const schema *s = f->schema;
    dlrm_batch *b = &f->staged;
    int64_t bag = 0;
    b->index_count = 0;
    for (int64_t i = s->numbers; i < s->numbers + s->tables; i++) {
        const log_column *column = f->columns[i];
        for (int64_t row = first; row < first + b->count; row++) {
            for (int64_t at = column->starts[row]; at < column->starts[row + 1]; at++) {
                b->indices[b->index_count] = row_of(&s->features[i], column->tokens[at]);
                f->unknown += b->indices[b->index_count++] < 0;
            }
            b->offsets[++bag] = b->index_count;
        }
    }
    f->tokens += b->index_count;
}

const dlrm_batch *feed(feeder *f, int64_t first, int64_t end)
{
    kern_context *ctx = f->device->ctx;
    const dlrm_batch *from = &f->staged;
    dlrm_batch *to = &f->batch;
    to->count = f->staged.count = end - first < f->capacity ? end - first : f->capacity;
    stage_numbers(f, first);
    stage_bags(f, first);
    to->index_count = from->index_count;
    must(kern_copy(ctx, from->numbers, to->numbers, F32_BYTES * to->count * schema_width(f->schema)));
    must(kern_copy(ctx, f->labels->numbers + first, to->labels, F32_BYTES * to->count));
    must(kern_copy(ctx, from->indices, to->indices, I64_BYTES * to->index_count));
    must(kern_copy(ctx, from->offsets, to->offsets, I64_BYTES * (f->schema->tables * to->count + 1)));
    return to;
}
