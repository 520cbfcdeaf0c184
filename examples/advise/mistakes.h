/* Slow ways of calling kern, each beside the way that the advisor suggests. */
#ifndef ADVISE_MISTAKES_H
#define ADVISE_MISTAKES_H

#include "../common/common.h"

typedef struct mistake {
    const char *pattern; /* the name of the advisor's pattern that should find the mistake */
    /* Makes the calls of one step: the slow way, or as the advisor suggests. */
    void (*run_step)(kern_context *ctx, int step, bool as_advised);
} mistake;

enum { MISTAKE_COUNT = 6, MAX_STEPS = 500 };
extern const mistake mistakes[MISTAKE_COUNT];

/* Makes and frees the arrays and layers that the mistakes use. */
void make_data(kern_context *ctx);
void free_data(kern_context *ctx);

#endif
