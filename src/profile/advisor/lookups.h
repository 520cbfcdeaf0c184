/* What the patterns about embeddings share: reading a logged lookup, and making similar lookups. */
#ifndef KERNI_PROFILE_ADVISOR_LOOKUPS_H
#define KERNI_PROFILE_ADVISOR_LOOKUPS_H

#include "profile/advisor/trial.h"

/* A call of kern_embedding_forward(), of its short form, or of kern_table_set_forward(). */
typedef struct kerni_lookup {
    kern_bags bags; /* with `features` spelled out */
    kern_row_format out_format;
    int64_t table_count;
    const kerni_logged_tables *list;
    const kern_rows *only; /* if there is no list */
} kerni_lookup;

/* Returns false if the call is no lookup, or has nothing to look up. */
KERNI_COLD bool kerni_read_lookup(const kerni_call *call, kerni_lookup *lookup);

/* Table `t` of the lookup, with its stride spelled out. */
KERNI_COLD kern_rows kerni_table_in(const kerni_lookup *lookup, int64_t t);

static inline int64_t kerni_bytes_of(const kern_rows *table) { return table->count * table->stride_bytes; }

/* Matches a lookup with no cache if any of its tables passes the test. */
typedef bool kerni_table_test(const kern_rows *table, int32_t device, kern_report *report);
KERNI_COLD bool kerni_match_tables(const kerni_call *call, kerni_table_test *test, kerni_match *match);

/* Of the tables in a finding's example that pass the test, stores the largest and the totals in the finding.
 * Returns false if none passes. */
KERNI_COLD bool kerni_choose_tables(kerni_finding *finding, kerni_table_test *test, kern_report *report);

enum { KERNI_MOST_SCRATCH_TABLES = 256 };

/* Equal bags of uniform indices, which differ from run to run. */
typedef struct kerni_lookups {
    int64_t table_count, batch, indices_per_table;
    kern_table tables[KERNI_MOST_SCRATCH_TABLES]; /* the pattern sets their `rows` */
    int64_t most_turns; /* runs before the indices repeat; 0 asks for enough to outlast the CPU's caches */

    /* kerni_prepare_lookups() fills in the rest. */
    int64_t turns;
    kern_bags bags;
    kern_rows out;
} kerni_lookups;

/* Makes the indices and the output. The lookups get the types, the pooling and the weights of `like`. */
KERNI_COLD void kerni_prepare_lookups(kerni_trial *trial, const kerni_lookup *like, kerni_lookups *lookups);

/* One call on `count` of the tables, from `first` on. */
kern_status kerni_look_up(kerni_trial *trial, const kerni_lookups *lookups, int64_t first, int64_t count);

/* For a benchmark of two tables, the first as it is and the second as advised. Both get the shape of the
 * finding's `table`, and as many rows as all the tables concerned, as far as the budget allows. The caller
 * allocates their data. */
KERNI_COLD void kerni_prepare_both_tables(kerni_trial *trial, const kerni_finding *finding,
                                          kerni_lookups *lookups);
kern_status kerni_run_either_tables(kerni_trial *trial, void *lookups, bool as_advised);

#endif
