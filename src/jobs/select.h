/* The jobs of kern/select.h. kern_jagged_select() has a kerni_permute_job, whose permutation is its indices,
 * and kern_columns_regroup() becomes kerni_columns_jobs. */
#ifndef KERNI_JOBS_SELECT_H
#define KERNI_JOBS_SELECT_H

#include "jobs/sparse.h"
#include "kern/select.h"

typedef struct kerni_select_backward_job {
    kerni_source jagged; /* its values are written */
    kern_dtype index_type;
    const void *indices;
    int64_t index_count;
    const char *gradient;
    int64_t gradient_count;
} kerni_select_backward_job;

/* A selection, and how much the earlier selections of its call have. */
typedef struct kerni_selection {
    kern_rows table, selected;
    const void *indices;
    int64_t row_bytes;
    int64_t first_index, first_row, first_byte; /* the last counts the bytes of `selected`, without gaps */
} kerni_selection;

typedef struct kerni_rows_select_job {
    const kerni_selection *selections; /* host memory */
    int64_t count;
    int64_t indices, rows, bytes; /* the totals */
    kern_dtype index_type;
} kerni_rows_select_job;

KERNI_SHARED kerni_fault kerni_gradient_room_fault(int64_t available, int64_t needed)
{
    return (kerni_fault){.kind = needed > available ? KERNI_FAULT_GRADIENT_ROOM : KERNI_NO_FAULT,
                         .room = {.available = available, .needed = needed}};
}

#endif
