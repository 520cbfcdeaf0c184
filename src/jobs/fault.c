#include "jobs/fault.h"

#include "formulas/floats.h"
#include "formulas/qparams.h"
#include "jobs/rows.h"
#include "runtime/status.h"

#define N "%" PRId64

static void describe_row(const kerni_fault *fault)
{
    const int64_t *n = fault->numbers;
    const float *x = fault->values;
    const kerni_row_traits *to = kerni_traits((kern_row_format)n[2]);
    if (fault->kind == KERNI_FAULT_ROW_VALUE)
        kerni_set_error(" has %g in column " N ", which %s cannot hold", x[0], n[1], to->name);
    else if (fault->kind == KERNI_FAULT_ROW_SPAN)
        kerni_set_error(" spans [%g, %g], which overflows %s%s", x[0], x[1],
                        to->coding == KERNI_AFFINE ? "the scale or bias of " : "", to->name);
    else if (kerni_traits((kern_row_format)n[1])->coding == KERNI_FP8)
        kerni_set_error(", with divisor %g, has no finite form in %s", x[0], to->name);
    else
        kerni_set_error(", with scale %g and bias %g, has no finite form in %s", x[0], x[1], to->name);
    kerni_prefix_error("row " N " of src", n[0]);
}

static void describe_offset(const int64_t *n)
{
    const int64_t bag = kerni_max(n[0] - 1, 0), batch = kerni_max(n[4], 1); /* the bag that it ends */
    kerni_set_error("feature " N ", bag " N ": offsets[" N "] is " N ", outside [" N ", " N "]", bag / batch,
                    bag % batch, n[0], n[1], n[2], n[3]);
}

static void describe_index(kerni_fault_kind kind, const int64_t *n)
{
    if (kind == KERNI_FAULT_UNFETCHED)
        kerni_set_error("not the row that was prefetched for bags->ticket");
    else if (kind == KERNI_FAULT_REMAP)
        kerni_set_error("outside the remapping of table " N ", which has " N " entries", n[3], n[4]);
    else
        kerni_set_error("outside table " N ", which has " N " rows", n[3], n[4]);
    if (kind == KERNI_FAULT_REMAPPED)
        kerni_prefix_error("remapped to " N ", ", n[5]);
    kerni_prefix_error("feature " N ", position " N ": index " N " is ", n[0], n[1], n[2]);
}

static void describe_gradient(const int64_t *n, float element, float weight)
{
    const float limit = kerni_f32_from_bits((uint32_t)n[4]);
    if (!isfinite(weight))
        kerni_set_error("sample_weights[" N "] must be finite, not %g", n[1], weight);
    else if (!isfinite(element))
        kerni_set_error("gradient[" N ", " N "] must be finite, not %g", n[2], n[3], element);
    else if (weight == 1)
        kerni_set_error("gradient[" N ", " N "] is %g, and above %g this update could overflow", n[2], n[3],
                        element, limit);
    else
        kerni_set_error("gradient[" N ", " N
                        "] is %g with sample weight %g, and with a product above %g this "
                        "update could overflow",
                        n[2], n[3], element, weight, limit);
    if (n[0] >= 0)
        kerni_prefix_error("feature " N ", position " N ": ", n[0], n[1]);
}

static void describe_bound(kerni_fault_kind kind, const int64_t *n)
{
    static const char *const names[] = {"src->bounds", "jagged->bounds", "lengths", "offsets"};
    if (kind == KERNI_FAULT_LENGTH && n[2] >= 0)
        kerni_set_error("[" N "] is " N ", which takes the sum past " N, n[1], n[2], n[5]);
    else
        kerni_set_error("[" N "] is " N ", outside [" N ", " N "]", n[1], n[2], n[3], n[4]);
    if (n[0] < 0)
        kerni_prefix_error("%s", names[-1 - n[0]]);
    else
        kerni_prefix_error("srcs[" N "].bounds", n[0]);
}

static void describe_sample(const int64_t *n, float value)
{
    static const char *const rules[][2] = {
        {"predictions", "a number"}, {"labels", "in [0, 1]"}, {"weights", "finite and not negative"}};
    kerni_set_error("task " N ": %s[" N "] must be %s, not %g", n[0], rules[n[2]][0], n[1], rules[n[2]][1],
                    value);
}

kern_status kerni_report(kerni_fault fault)
{
    const int64_t *n = fault.numbers;
    for (int i = 0; i < KERNI_COUNT(fault.values); i++) /* devices differ in the sign of a NaN */
        fault.values[i] = isnan(fault.values[i]) ? NAN : fault.values[i];
    const float *x = fault.values;
    switch (fault.kind) {
    case KERNI_FAULT_SCALE:
    case KERNI_FAULT_MULTIPLIER:
        kerni_set_error("params->%s[" N "] must be " KERNI_SCALE_RULE ", not %g",
                        fault.kind == KERNI_FAULT_SCALE ? "scales" : "multipliers", n[0], x[0]);
        break;
    case KERNI_FAULT_ZERO_POINT:
        kerni_set_error("params->zero_points[" N "] must be in [" N ", " N "], not " N, n[0], n[2], n[3],
                        n[1]);
        break;
    case KERNI_FAULT_RANGE:
        kerni_set_error("min[" N "] and max[" N "] must be a range with a finite scale, not [%g, %g]", n[0],
                        n[0], x[0], x[1]);
        break;
    case KERNI_FAULT_NOT_FINITE:
        kerni_set_error("src[" N "], in channel " N ", must be finite, not %g", n[0], n[1], x[0]);
        break;
    case KERNI_FAULT_TOO_WIDE:
        kerni_set_error("src has a range so wide that its scale overflows with the codes [" N ", " N "]",
                        n[0], n[1]);
        break;
    case KERNI_FAULT_ROW_HEADER:
    case KERNI_FAULT_ROW_VALUE:
    case KERNI_FAULT_ROW_SPAN: describe_row(&fault); break;
    case KERNI_FAULT_OFFSET: describe_offset(n); break;
    case KERNI_FAULT_UNCOVERED:
        kerni_set_error("offsets run from " N " to " N ", which leaves out some of the " N
                        " indices: they must "
                        "start with 0 and end with that number, unless the batch is marked as partial",
                        n[0], n[1], n[2]);
        break;
    case KERNI_FAULT_GRADIENT: describe_gradient(n, x[0], x[1]); break;
    case KERNI_FAULT_INDEX:
    case KERNI_FAULT_REMAP:
    case KERNI_FAULT_UNFETCHED:
    case KERNI_FAULT_REMAPPED: describe_index(fault.kind, n); break;
    case KERNI_FAULT_ROOM:
        kerni_set_error("row_gradients->values.count is " N ", but the batch names " N " rows", n[0], n[1]);
        break;
    case KERNI_FAULT_BOUND:
    case KERNI_FAULT_LENGTH: describe_bound(fault.kind, n); break;
    case KERNI_FAULT_PERMUTATION:
        kerni_set_error("permutation[" N "] is " N ", but src has " N " features", n[0], n[1], n[2]);
        break;
    case KERNI_FAULT_VALUE_ROOM:
        kerni_set_error("dst->count is " N ", but there are " N " values", n[0], n[1]);
        break;
    case KERNI_FAULT_TOTAL: kerni_set_error("dst->bounds of i32 cannot count " N " values", n[1]); break;
    case KERNI_FAULT_NARROWING:
        kerni_set_error("srcs[" N "].values[" N "] is " N ", which does not fit i32", n[0], n[1], n[2]);
        break;
    case KERNI_FAULT_LABEL: kerni_set_error("labels[" N "] must be in [0, 1], not %g", n[0], x[0]); break;
    case KERNI_FAULT_SAMPLE: describe_sample(n, x[0]); break;
    case KERNI_NO_FAULT: return KERN_OK;
    }
    return KERN_OUT_OF_RANGE;
}
