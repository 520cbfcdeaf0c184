/* Checking and grouping indices that each choose one of some things. */
#ifndef KERNI_CPU_SPARSE_CHOICES_H
#define KERNI_CPU_SPARSE_CHOICES_H

#include "cpu/sparse/select_kernels.h"
#include "runtime/status.h"

typedef struct kerni_choices {
    kern_dtype type;
    const void *indices;
    int64_t count, limit; /* each index must be below `limit` */
} kerni_choices;

/* Reports the first index that is out of range. `label` is a kerni_choice_label, or a selection's number. */
kern_status kerni_check_choices(kerni_choices choices, int64_t label);

/* Sorts the positions of checked indices by their index, and keeps their order otherwise. Those with the
 * index t become order[firsts[t]] to order[firsts[t + 1] - 1]. `firsts` has room for `limit` + 2 entries. */
void kerni_group_choices(kerni_choices choices, int64_t *firsts, int64_t *order);

#endif
