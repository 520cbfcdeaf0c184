/* Running a packed model on samples whose labels are known. */
#ifndef DLRM_SCORING_H
#define DLRM_SCORING_H

#include "schema.h"

/* An AUC as text, such as "0.7844", or "undefined" if all rows have one label. */
typedef struct printed_auc {
    char text[16];
} printed_auc;

typedef struct scoring {
    int64_t rows, batches;
    float *probabilities; /* of each row */
    double *latencies;    /* of each batch, in seconds: from its rows in the log to its results on the host */
    printed_auc auc;
} scoring;

/* Predicts the rows [first, end) of the feeder's log, a batch at a time. The results are on the host. */
scoring score_rows(const dlrm *m, feeder *f, int64_t first, int64_t end);

/* The AUC of one batch. */
printed_auc score_batch(const dlrm *m, const dlrm_batch *batch);

#endif
