#include <stdio.h>

#include "support.h"

kern_rows new_table(kern_row_format format, int64_t count, int64_t dim)
{
    int64_t bytes = ref_row_bytes(format, dim), alignment = random_in(0, 2) ? 1 : 64;
    int64_t stride =
        random_in(0, 1) ? bytes : (bytes + random_in(0, 20) + alignment - 1) / alignment * alignment;
    void *data = guarded_aligned(count > 0 ? (count - 1) * stride + bytes : 0, alignment);
    return (kern_rows){format, data, count, dim, stride == bytes && random_in(0, 1) ? 0 : stride};
}

void random_row(float *x, int64_t dim)
{
    double centre = random_in(0, 2) ? 0 : random_real(-30, 30), spread = exp(random_real(-12, 5));
    int64_t kind = random_in(0, 15);
    for (int64_t i = 0; i < dim; i++) {
        switch (kind) {
        case 0: x[i] = (float)centre; break;
        case 1: x[i] = (float)random_in(0, 30) / 2; break;                               /* ties */
        case 2: x[i] = (float)random_in(0, 1) * (random_in(0, 1) ? 1.0F : -0.0F); break; /* both zeros */
        case 3: x[i] = (float)ldexp(random_real(-1, 1), (int)random_in(-45, 0)); break;
        case 4: x[i] = (float)random_real(-1e-40, 1e-40); break;
        default: x[i] = (float)(centre + spread * random_real(-1, 1) * random_real(0, 1));
        }
    }
}

kern_rows random_table(kern_row_format format, int64_t count, int64_t dim)
{
    kern_rows table = new_table(format, count, dim);
    float *x = guarded_aligned(4 * dim, 4);
    for (int64_t r = 0; r < count; r++) {
        random_row(x, dim);
        ref_pack_row(format, x, dim, row_of(&table, r));
    }
    make_read_only(table.data);
    return table;
}

kern_rows uniform_table(kern_row_format format, int64_t count, int64_t dim)
{
    const kern_rows table = new_table(format, count, dim);
    for (int64_t r = 0; r < count; r++)
        for (int64_t i = 0; i < dim; i++)
            ref_store((kern_dtype)format, row_of(&table, r), i, random_real(-1, 1));
    return table;
}

kern_rows table_of(kern_row_format format, int64_t count, int64_t dim, const float *x)
{
    const kern_rows table = new_table(format, count, dim);
    for (int64_t r = 0; r < count; r++)
        ref_pack_row(format, x + r * dim, dim, row_of(&table, r));
    return table;
}

float *values_of(const kern_rows *table)
{
    float *x = GUARDED(float, table->count * table->dim);
    for (int64_t r = 0; r < table->count; r++)
        ref_unpack_row(table->format, row_of(table, r), table->dim, x + r * table->dim);
    return x;
}

void assert_gaps_untouched(const kern_rows *table)
{
    const int64_t bytes = ref_row_bytes(table->format, table->dim);
    for (int64_t r = 0; r + 1 < table->count && table->stride_bytes; r++)
        if (!is_untouched(row_of(table, r) + bytes, table->stride_bytes - bytes))
            ck_abort_msg("the gap after row %" PRId64 " was written", r);
}

void assert_same_rows(const kern_rows *actual, const kern_rows *expected, const char *what)
{
    char where[200];
    const size_t bytes = (size_t)ref_row_bytes(actual->format, actual->dim);
    for (int64_t r = 0; r < expected->count; r++) {
        if (memcmp(row_of(actual, r), row_of(expected, r), bytes) == 0)
            continue;
        snprintf(where, sizeof where, "%s, row %" PRId64, what, r);
        assert_same_array((kern_dtype)actual->format, row_of(actual, r), row_of(expected, r), actual->dim,
                          where);
    }
    assert_gaps_untouched(actual);
}
