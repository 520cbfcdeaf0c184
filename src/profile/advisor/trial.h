/* The scratch data of one finding's benchmark.
 *
 * A pattern's prepare() runs twice: first only to count its bytes against the budget, when all memory is
 * NULL. It need not check for failure: after the first, the calls below do nothing. */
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
    int64_t budget, bytes; /* of scratch: allowed, and taken */
    int64_t deadline;
    bool only_counts, is_late;
    kern_status status;
    int64_t turn;     /* differs on every run */
    int64_t warm_ups; /* runs before the clock starts, beyond the first */

    /* What ends with the trial. */
    kern_weights *weights[2];
    kern_cache *cache;
    int block_count;
    struct kerni_trial_block {
        void *data;
        int64_t bytes;
        kerni_place place;
    } blocks[8];
};

/* Whether to go on making data. */
KERNI_COLD bool kerni_is_live(kerni_trial *trial);

/* Counts memory that kern will take by itself. */
void kerni_charge(kerni_trial *trial, int64_t bytes);

/* Memory whose bytes are ordinary values of any type or row format. */
KERNI_COLD void *kerni_scratch(kerni_trial *trial, kerni_place place, int64_t bytes);

/* Frees it all. */
void kerni_end_trial(kerni_trial *trial);

#endif
