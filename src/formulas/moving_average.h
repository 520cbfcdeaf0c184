/* An observer's exponential moving average. */
#ifndef KERNI_FORMULAS_MOVING_AVERAGE_H
#define KERNI_FORMULAS_MOVING_AVERAGE_H

#include <math.h>

#include "runtime/base.h"

/* In f32, as PyTorch computes it, unless the difference overflows. */
KERNI_SHARED float kerni_moving_average(float old, float new_value, float constant)
{
    float moved = old + constant * (new_value - old);
    return isfinite(moved) ? moved : (float)((1 - (double)constant) * old + (double)constant * new_value);
}

#endif
