/* What kern/statistics.h defines, for good arguments and data. */
#ifndef TESTS_REFERENCE_STATISTICS_H
#define TESTS_REFERENCE_STATISTICS_H

#include "reference.h"

/* A sample's label splits its weight into a positive and a negative part. */
typedef struct ref_sample {
    double prediction, positive, negative;
} ref_sample;

ref_sample ref_sample_at(kern_dtype type, const void *predictions, kern_dtype label_type, const void *labels,
                         const float *weights, int64_t i);

/* The definition, which looks at every pair. */
double ref_auc_by_pairs(const ref_sample *samples, int64_t n);

/* The AUC of more samples than ref_auc_by_pairs() has time for. It sorts `samples`. */
double ref_auc_by_sorting(ref_sample *samples, int64_t n);

/* The chance that Zipf's law on [1, 2^52] gives a number in [least, end), to six digits. */
double ref_zipf_chance(double exponent, int64_t least, int64_t end);

#endif
