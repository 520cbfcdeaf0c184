/* The kernels that convert rows. */
#ifndef KERNI_CPU_QUANTIZE_ROWS_KERNELS_H
#define KERNI_CPU_QUANTIZE_ROWS_KERNELS_H

#include "cpu/tier.h"
#include "jobs/rows.h"

/* Returns false if some row cannot be converted. A `cold` table is too large to be in the cache. */
typedef bool kerni_rows_kernel(const kerni_rows_job *job, bool cold);

KERNI_DECLARE_TIERS(kerni_rows_kernel, pack);   /* from plain rows to others */
KERNI_DECLARE_TIERS(kerni_rows_kernel, unpack); /* from any rows to plain ones */
kerni_rows_kernel kerni_move_rows;              /* between rows of the same elements */

/* Like unpack, with stores that bypass the cache. Only for f32 rows that are whole cache lines. */
KERNI_DECLARE_TIERS(kerni_rows_kernel, unpack_streamed);

/* Runs `kernel` into a staging buffer, and copies from there with stores that bypass the cache. `dst` must be
 * dense, with rows of at most KERNI_STAGED_BYTES. */
enum { KERNI_STAGED_BYTES = 8192 };
typedef bool kerni_staging_kernel(const kerni_rows_job *job, kerni_rows_kernel *kernel);
KERNI_DECLARE_TIERS(kerni_staging_kernel, stage_rows);

/* Replaces the row's scale and bias by f16 values with less squared error, if the search finds any. */
typedef void kerni_search_kernel(kerni_row_fit *row);
KERNI_DECLARE_TIERS(kerni_search_kernel, search);

static inline kerni_rows_job kerni_some_rows(kerni_rows_job job, int64_t first, int64_t count)
{
    job.src.data = kerni_row(&job.src, first);
    job.dst.data = kerni_row(&job.dst, first);
    job.src.count = job.dst.count = count;
    return job;
}

/* How many of the table's leading rows a kernel may overrun by `bytes`. In a dense table the overrun falls on
 * later rows, so a row can end in a whole vector: the next row overwrites what spills over. */
static inline int64_t kerni_rows_with_room(const kern_rows *table, int64_t bytes)
{
    int64_t row_bytes = kerni_layout(table->format, table->dim).bytes;
    if (table->stride_bytes != row_bytes)
        return 0;
    return table->count - (row_bytes >= bytes ? 1 : (bytes + row_bytes - 1) / kerni_max(row_bytes, 1));
}

#endif
