/* Which scales are valid, and the formulas that choose one for a range. */
#ifndef KERNI_FORMULAS_QPARAMS_H
#define KERNI_FORMULAS_QPARAMS_H

#include <float.h>
#include <math.h>

#include "kern/quantize.h"
#include "runtime/base.h"

/* 2^-128 is the largest f32 whose reciprocal overflows. */
KERNI_SHARED bool kerni_scale_is_valid(float scale) { return (scale > 0x1p-128F) & (scale <= FLT_MAX); }

#define KERNI_SCALE_RULE "positive and finite with a finite reciprocal"

/* kern_choose_options, checked and spelled out. */
typedef struct kerni_choice {
    kern_choose_method method;
    bool symmetric, power_of_two;
    int32_t qmin, qmax;
    int32_t middle; /* the zero point of a symmetric choice */
} kerni_choice;

/* Rounds as f32 arithmetic does, but keeps a value that would overflow there. */
KERNI_SHARED double kerni_narrow(double x) { return fabs(x) <= FLT_MAX ? (float)x : x; }

/* Rounds a scale to f32, and then up to a power of two if the choice asks for that. */
KERNI_SHARED float kerni_round_scale(const kerni_choice *choice, double scale)
{
    float rounded = (float)scale;
    if (!choice->power_of_two || !kerni_scale_is_valid(rounded))
        return rounded;
    int exponent;
    return frexpf(rounded, &exponent) == 0.5F ? rounded : ldexpf(1, exponent);
}

/* Rounds to the nearest code. Adding 1.5 * 2^52 leaves no fraction bits, and needs no call to libm. */
KERNI_SHARED int32_t kerni_nearest_code(const kerni_choice *choice, double code)
{
    code = code > choice->qmin ? code : choice->qmin;
    code = code < choice->qmax ? code : choice->qmax;
    return (int32_t)(code + 0x1.8p52 - 0x1.8p52);
}

/* FBGEMM's choice, for min <= 0 <= max. Returns the zero point. */
KERNI_SHARED int32_t kerni_choose_as_fbgemm(const kerni_choice *choice, double min, double max, float *scale)
{
    const float least_scale = 6.1e-5F;
    double qmin = choice->qmin, qmax = choice->qmax, intervals = qmax - qmin;
    bool symmetric = choice->symmetric && min < 0 && max > 0;
    if (symmetric) {
        int64_t above = (int64_t)intervals / 2, below = -above - 1;
        float down = (float)min / (float)below, up = (float)max / (float)above,
              larger = down > up ? down : up;
        min = kerni_narrow((double)larger * (double)below);
        max = kerni_narrow((double)larger * (double)above);
    }
    float s = (float)((max - min) / intervals);
    s = kerni_round_scale(choice, s > 0x1p-128F ? s : 0.1F);
    if (s < least_scale) { /* stretch the range to suit the least scale */
        float width = least_scale * (float)intervals, stretch = least_scale / s;
        double stretched_min = min == 0 ? 0 : max == 0 ? -width : (float)min * stretch;
        max = min == 0 ? width : (float)max * stretch;
        min = stretched_min;
        s = least_scale;
    }
    *scale = s;
    if (symmetric)
        return choice->middle;
    double low = min / s, high = max / s;
    return kerni_nearest_code(choice,
                              fabs(qmin) + fabs(low) < fabs(qmax) + fabs(high) ? qmin - low : qmax - high);
}

/* The choice of PyTorch's observers or of ONNX, for min <= 0 <= max. Returns the zero point. */
KERNI_SHARED int32_t kerni_choose_as_observer(const kerni_choice *choice, double min, double max,
                                              float *scale)
{
    float intervals = (float)((double)choice->qmax - choice->qmin);
    double width = choice->symmetric ? 2 * (-min > max ? -min : max) : kerni_narrow(max - min);
    float s = kerni_round_scale(choice, width / intervals);
    if (choice->method == KERN_CHOOSE_ONNX)
        s = s > 0x1p-128F ? s : 1;
    else
        s = s > FLT_EPSILON ? s : FLT_EPSILON;
    *scale = s;
    if (choice->symmetric)
        return choice->middle;
    double low = (double)((float)min / s) + 0x1.8p52 - 0x1.8p52;
    return kerni_nearest_code(choice, choice->qmin - low);
}

/* Returns false if [min, max] is not a finite range, or so wide that its scale overflows. */
KERNI_SHARED bool kerni_choose(const kerni_choice *choice, float min, float max, float *scale,
                               int32_t *zero_point)
{
    bool empty = min == INFINITY && max == -INFINITY;
    if (!(min >= -FLT_MAX && min <= max && max <= FLT_MAX) && !empty)
        return false;
    double low = min < 0 ? min : 0, high = max > 0 ? max : 0;
    *zero_point = choice->method == KERN_CHOOSE_FBGEMM ? kerni_choose_as_fbgemm(choice, low, high, scale)
                                                       : kerni_choose_as_observer(choice, low, high, scale);
    return *scale <= FLT_MAX;
}

#endif
