/* The scratch data of one finding's benchmark.
 *
 * A pattern's prepare() runs twice: first only to count its bytes against the budget, when all memory is
 * NULL. It need not check for failure: once a call below has failed, the others do nothing. */
#ifndef KERNI_PROFILE_ADVISOR_TRIAL_H
#define KERNI_PROFILE_ADVISOR_TRIAL_H

#include "profile/advisor/pattern.h"

typedef enum kerni_place {
    KERNI_ON_DEVICE,      /* kern_alloc_table() */
    KERNI_ON_HOST,        /* kern_alloc_host() */
    KERNI_ON_SMALL_PAGES, /* of the CPU */
} kerni_place;

struct kerni_trial {
    kern_context *ctx;
    int64_t budget, bytes; /* bytes of scratch that are allowed, and taken */
    int64_t deadline;      /* by kerni_os_nanoseconds() */
    bool only_counts, is_late;
    kern_status status;
    int64_t turn;     /* counts the runs, so that each can use other data */
    int64_t warm_ups; /* runs before the clock starts, beyond the first */

    /* What kerni_end_trial() frees. */
    kern_weights *weights[KERNI_WAYS];
    kern_cache *cache;
    int block_count;
    struct kerni_trial_block {
        void *data;
        int64_t bytes;
        kerni_place place;
    } blocks[8];
};

/* Whether the trial should go on: it is not just counting, has not failed, and has time left. */
KERNI_COLD bool kerni_is_live(kerni_trial *trial);

/* Counts memory that kern will allocate by itself against the budget. */
void kerni_charge(kerni_trial *trial, int64_t bytes);

/* Memory that lasts until the trial ends, or NULL unless the trial is live. Its bytes are ordinary values in
 * any type or row format. */
KERNI_COLD void *kerni_trial_memory(kerni_trial *trial, kerni_place place, int64_t bytes);

/* Frees the trial's memory, weights and cache. */
void kerni_end_trial(kerni_trial *trial);

#endif
