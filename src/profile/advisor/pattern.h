/* What a pattern is, and what shared code does for it. To add one, write its file and list it in report.c. */
#ifndef KERNI_PROFILE_ADVISOR_PATTERN_H
#define KERNI_PROFILE_ADVISOR_PATTERN_H

#include "formulas/row_format.h"
#include "kern/kern.h"
#include "profile/log/log.h"
#include "profile/log/text.h"
#include "runtime/status.h"

/* Calls that succeeded, in the order that one thread made them on one device. A NULL follows the last. */
typedef const kerni_call *const *kerni_calls;

/* An occurrence of a pattern. The pattern gives the key, and the rest if they are not 1. */
typedef struct kerni_match {
    uint64_t key; /* equal for the same mistake */
    int64_t span; /* the calls that it takes up */
    double work;  /* what its time grows with; 0 if it is only evidence */
    kerni_calls calls;
} kerni_match;

enum { KERNI_SENTENCE = 256 };

/* All matches of one key. */
typedef struct kerni_finding {
    const struct kerni_pattern *pattern;
    kerni_match example; /* the one with the most work, which is what gets timed */
    const kerni_call *latest;
    double work;                      /* that the advice would speed up */
    kern_rows table;                  /* for a pattern about tables: one that stands for those concerned */
    int64_t table_count, table_bytes; /* and their totals */
    bool was_tried;                   /* by a context on its device */
    kern_finding facts;               /* but for its texts */
    char problem[KERNI_SENTENCE], advice[KERNI_SENTENCE], reason[KERNI_SENTENCE];
} kerni_finding;

typedef struct kerni_trial kerni_trial;

typedef struct kerni_pattern {
    const char *name;
    /* Whether an occurrence starts with the first of the calls. */
    bool (*match)(kerni_calls calls, kerni_match *match);
    /* Writes the problem and the advice, or returns false if all the evidence shows no problem. */
    bool (*advise)(kerni_finding *finding, kern_report *report);

    /* The benchmark, if `prepare` is not NULL. Its state starts as zeros. See trial.h. */
    size_t state_bytes;
    void (*prepare)(kerni_trial *trial, const kerni_finding *finding, void *state);
    kern_status (*run)(kerni_trial *trial, void *state, bool as_advised);
} kerni_pattern;

extern const kerni_pattern kerni_unaligned_gemm, kerni_unaligned_layer, kerni_repeated_packing,
    kerni_range_then_quantize, kerni_lookup_loop, kerni_small_pages, kerni_straddling_rows,
    kerni_cache_misses, kerni_needless_cache;

/* Writes one of a finding's texts. Floats go through kerni_real(). */
__attribute__((cold, format(printf, 2, 3))) void kerni_say(char sentence[KERNI_SENTENCE], const char *format,
                                                           ...);

/* Adds a line to the report's notes, unless it is there. */
void kerni_note(kern_report *report, const char *line);

/* As in "1.5 GiB". */
kerni_word kerni_bytes_word(int64_t bytes);

uint64_t kerni_hash(const int64_t *numbers, int count);
#define KERNI_KEY(...)                                                                                       \
    kerni_hash((const int64_t[]){__VA_ARGS__}, KERNI_COUNT(((const int64_t[]){__VA_ARGS__})))

static inline int64_t kerni_integer(const kerni_call *call, const char *name)
{
    return kerni_argument(call, name).integer;
}

static inline const void *kerni_address(const kerni_call *call, const char *name)
{
    return kerni_argument(call, name).address;
}

#endif
