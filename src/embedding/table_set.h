/* What a set of tables keeps, so that a call need not look at each table. */
#ifndef KERNI_EMBEDDING_TABLE_SET_H
#define KERNI_EMBEDDING_TABLE_SET_H

#include "embedding/tables.h"

/* Training makes a few demands of each table. For each demand a set keeps its weakest table: if that one
 * meets the demand, all do. */
enum {
    KERNI_WEAKEST_FORMAT,          /* the first that is not of floats */
    KERNI_WEAKEST_ROW_COUNT,       /* the first with the most rows */
    KERNI_WEAKEST_MOMENTUM,        /* the first without a momentum for each weight */
    KERNI_WEAKEST_WEIGHT_VARIANCE, /* the first without a variance for each weight */
    KERNI_WEAKEST_ROW_VARIANCE,    /* the first without a variance for each row */
    KERNI_DEMANDS
};

typedef struct kerni_checked_set {
    kern_table_set set;
    kerni_feature_layout pooled, unpooled;
    int64_t weakest[KERNI_DEMANDS]; /* table 0 where all tables meet the demand */

    /* The outermost of the arrays that an update writes, and of the remappings. */
    kerni_regions trained, remaps;
    bool has_clash; /* whether an update would write one array of the tables over another */
    kerni_region clashing_output, clashing_other;
} kerni_checked_set;

static inline const kerni_checked_set *kerni_checked(const kern_table_set *set)
{
    return (const kerni_checked_set *)set;
}

#endif
