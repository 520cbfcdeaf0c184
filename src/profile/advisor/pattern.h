/* A pattern is one kind of mistake that the advisor finds in a log. To add a pattern, write its file and list
 * it in report.c. */
#ifndef KERNI_PROFILE_ADVISOR_PATTERN_H
#define KERNI_PROFILE_ADVISOR_PATTERN_H

#include "formulas/row_format.h"
#include "kern/kern.h"
#include "profile/log/log.h"
#include "profile/log/text.h"
#include "runtime/status.h"

/* Calls that succeeded, in the order that one thread made them on one device. A NULL follows the last. */
typedef const kerni_call *const *kerni_calls;

/* An occurrence of a pattern. The pattern sets `key`, and changes `span` and `work` from 1 if need be. */
typedef struct kerni_match {
    uint64_t key; /* equal for the same mistake */
    int64_t span; /* how many calls the occurrence covers */
    double work;  /* a size that its time grows with; 0 if it only adds evidence */
    kerni_calls calls;
} kerni_match;

enum { KERNI_SENTENCE = 256 }; /* bytes in each text of a finding */

/* A benchmark runs in two ways. These index arrays, and equal the `as_advised` of run(). */
enum { KERNI_AS_IS, KERNI_AS_ADVISED, KERNI_WAYS };

/* All matches of one key. */
typedef struct kerni_finding {
    const struct kerni_pattern *pattern;
    kerni_match example;              /* the match with the most work, which the benchmark imitates */
    const kerni_call *latest;         /* the first call of the last match */
    double work;                      /* the total that the advice would speed up */
    kern_rows table;                  /* in a pattern about tables: the largest of those concerned */
    int64_t table_count, table_bytes; /* totals over the tables concerned */
    bool was_tried;                   /* whether a context on its device has tried to measure it */
    kern_finding facts;               /* except for the texts, which are below */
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

/* Writes one of a finding's texts. Floats go through kerni_real_word(). */
__attribute__((cold, format(printf, 2, 3))) void kerni_say(char sentence[KERNI_SENTENCE], const char *format,
                                                           ...);

/* Adds a line to the report's notes, unless they already have it. */
void kerni_note(kern_report *report, const char *line);

/* As in "1.5 GiB". */
kerni_word kerni_bytes_word(int64_t bytes);

/* KERNI_KEY() hashes its integer arguments into the key of a match. */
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
