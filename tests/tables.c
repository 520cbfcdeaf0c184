/* Tables of rows in guarded memory. */
#include "support.h"

unsigned char *row_of(const kern_rows *table, int64_t row)
{
    return (unsigned char *)table->data +
           row * (table->stride_bytes ? table->stride_bytes : ref_row_bytes(table->format, table->dim));
}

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
