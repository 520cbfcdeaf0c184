/* What devices and the log may read of a kern_table_set. All of it is host memory, and none of it changes. */
#ifndef KERNI_JOBS_TABLE_SET_H
#define KERNI_JOBS_TABLE_SET_H

#include "jobs/table_summary.h"
#include "kern/table_set.h"

struct kern_table_set {
    int64_t number; /* from 1; no two sets of a process have the same */
    const kern_table *tables;
    int64_t table_count, features;
    const int32_t *feature_tables; /* NULL if feature f reads table f */
    kern_cache *cache;             /* NULL if no table has one */
    kerni_table_summary summary;
};

#endif
