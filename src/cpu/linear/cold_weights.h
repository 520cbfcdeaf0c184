/* Guessing whether weights must come from memory. A product of a few rows is then a third faster if it
 * prefetches all of them, but a tenth slower if they were in the cache. A layer's size does not tell: a
 * model's small layers evict each other. */
#ifndef KERNI_CPU_LINEAR_COLD_WEIGHTS_H
#define KERNI_CPU_LINEAR_COLD_WEIGHTS_H

#include "jobs/weights.h"

/* Notes that this thread is about to read `w`. Returns whether the weights that it has read since it last
 * began to read those would fill half of the cache. Only speed may depend on the answer. */
bool kerni_weights_are_cold(const kern_weights *w);

#endif
