/* Narrowing a histogram's range so that it leaves out the outliers. The histogram must not be empty. */
#ifndef KERNI_QUANTIZE_CLIP_H
#define KERNI_QUANTIZE_CLIP_H

#include "formulas/histogram.h"

/* PyTorch's search for the range with the least squared error. */
void kerni_clip_l2(kerni_histogram h, float *min, float *max);

/* The value below which `percent` of the counts lie. */
float kerni_percentile(kerni_histogram h, double percent);

#endif
