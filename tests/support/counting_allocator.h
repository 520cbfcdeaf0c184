/* A host's allocator that counts what a context asks of it, and can fail. */
#ifndef TESTS_SUPPORT_COUNTING_ALLOCATOR_H
#define TESTS_SUPPORT_COUNTING_ALLOCATOR_H

#include "kern/kern.h"

typedef struct allocation_counts {
    int calls;     /* including one that failed */
    int live;      /* blocks that have not been freed */
    int fail_at;   /* the call that fails, counted from 1; or 0 for none */
    int64_t bytes; /* of all blocks so far, freed or not */
} allocation_counts;

/* Options for a context with three threads, whose allocator updates `counts`. */
kern_cpu_options counting_options(allocation_counts *counts);

/* Creates a context with counting_options(). `calls` and `bytes` leave out the creation, but `live` has it.
 */
kern_context *counting_context(allocation_counts *counts);

#endif
