/* Slow ways of calling kern, each beside the way that the advisor suggests. */
#ifndef ADVISE_MISTAKES_H
#define ADVISE_MISTAKES_H

#include "../common/common.h"

typedef struct mistake {
    const char *pattern; /* that should find it */
    void (*step)(kern_context *ctx, int turn, bool as_advised);
} mistake;

enum { MISTAKES = 6, MOST_TURNS = 500 };
extern const mistake mistakes[MISTAKES];

/* Of all the steps. */
void make_data(kern_context *ctx);
void free_data(kern_context *ctx);

#endif
