#include "jobs/fault.h"

#include "formulas/qparams.h"
#include "formulas/row_format.h"
#include "runtime/status.h"

#define N "%" PRId64

/* Devices differ in the sign of a NaN, which messages therefore leave out. */
static double shown(float x) { return isnan(x) ? NAN : x; }

static const kerni_row_traits *traits_of(int64_t format) { return kerni_traits((kern_row_format)format); }

static void describe_row_header(const kerni_fault *f)
{
    const char *dst_name = traits_of(f->row_header.dst_format)->name;
    if (traits_of(f->row_header.src_format)->coding == KERNI_FP8)
        kerni_set_error("row " N " of src, with divisor %g, has no finite form in %s", f->row_header.row,
                        shown(f->row_header.scale), dst_name);
    else
        kerni_set_error("row " N " of src, with scale %g and bias %g, has no finite form in %s",
                        f->row_header.row, shown(f->row_header.scale), shown(f->row_header.bias), dst_name);
}

static void describe_row_span(const kerni_fault *f)
{
    const kerni_row_traits *dst = traits_of(f->row_span.dst_format);
    kerni_set_error("row " N " of src spans [%g, %g], which overflows %s%s", f->row_span.row, f->row_span.min,
                    f->row_span.max, dst->coding == KERNI_AFFINE ? "the scale or bias of " : "", dst->name);
}

static void describe_offset(const kerni_fault *f)
{
    kerni_set_error("feature " N ", bag " N ": offsets[" N "] is " N ", outside [" N ", " N "]",
                    f->offset.feature, f->offset.bag, f->offset.position, f->offset.value, f->offset.previous,
                    f->offset.index_count);
}

static void describe_lookup(const kerni_fault *f)
{
    if (f->kind == KERNI_FAULT_UNFETCHED)
        kerni_set_error("not the row that was prefetched for bags->ticket");
    else if (f->kind == KERNI_FAULT_REMAP)
        kerni_set_error("outside the remapping of table " N ", which has " N " entries", f->lookup.table,
                        f->lookup.limit);
    else
        kerni_set_error("outside table " N ", which has " N " rows", f->lookup.table, f->lookup.limit);
    if (f->kind == KERNI_FAULT_REMAPPED)
        kerni_prefix_error("remapped to " N ", ", f->lookup.remapped_row);
    kerni_prefix_error("feature " N ", position " N ": index " N " is ", f->lookup.feature,
                       f->lookup.position, f->lookup.index);
}

static void describe_gradient(const kerni_fault *f)
{
    const double value = shown(f->gradient.value), weight = shown(f->gradient.sample_weight);
    if (!isfinite(weight))
        kerni_set_error("sample_weights[" N "] must be finite, not %g", f->gradient.position, weight);
    else if (!isfinite(value))
        kerni_set_error("must be finite, not %g", value);
    else if (weight == 1)
        kerni_set_error("is %g, and above %g this update could overflow", value, f->gradient.limit);
    else
        kerni_set_error("is %g with sample weight %g, and with a product above %g this update could overflow",
                        value, weight, f->gradient.limit);
    if (isfinite(weight))
        kerni_prefix_error("gradient[" N ", " N "] ", f->gradient.row, f->gradient.column);
    if (f->gradient.feature >= 0)
        kerni_prefix_error("feature " N ", position " N ": ", f->gradient.feature, f->gradient.position);
}

static void describe_bound(const kerni_fault *f)
{
    static const char *const names[] = {[-KERNI_IN_SRC] = "src->bounds",
                                        [-KERNI_IN_JAGGED] = "jagged->bounds",
                                        [-KERNI_IN_LENGTHS] = "lengths",
                                        [-KERNI_IN_OFFSETS] = "offsets"};
    if (f->kind == KERNI_FAULT_LENGTH && f->bound.value >= 0)
        kerni_set_error("[" N "] is " N ", which takes the sum past " N, f->bound.position, f->bound.value,
                        f->bound.value_count);
    else
        kerni_set_error("[" N "] is " N ", outside [" N ", " N "]", f->bound.position, f->bound.value,
                        f->bound.least, f->bound.most);
    if (f->bound.label < 0)
        kerni_prefix_error("%s", names[-f->bound.label]);
    else
        kerni_prefix_error("srcs[" N "].bounds", f->bound.label);
}

static void describe_choice(const kerni_fault *f)
{
    const int64_t label = f->choice.label;
    if (f->kind == KERNI_FAULT_REPEAT)
        kerni_set_error(" again");
    else
        kerni_set_error(", outside [0, " N ")", f->choice.limit);
    kerni_prefix_error("%s[" N "] is " N,
                       label == KERNI_IN_PERMUTATION ? "permutation"
                       : label == KERNI_IN_PICKS     ? "picks"
                                                     : "indices",
                       f->choice.position, f->choice.index);
    if (label >= 0)
        kerni_prefix_error("selections[" N "].", label);
}

static void describe_sample(const kerni_fault *f, const char *array, const char *rule)
{
    kerni_set_error("task " N ": %s[" N "] must be %s, not %g", f->sample.task, array, f->sample.position,
                    rule, shown(f->sample.value));
}

kern_status kerni_report(kerni_fault f)
{
    switch (f.kind) {
    case KERNI_FAULT_SCALE:
    case KERNI_FAULT_MULTIPLIER:
        kerni_set_error("params->%s[" N "] must be " KERNI_SCALE_RULE ", not %g",
                        f.kind == KERNI_FAULT_SCALE ? "scales" : "multipliers", f.element.position,
                        shown(f.element.value));
        break;
    case KERNI_FAULT_LABEL:
        kerni_set_error("labels[" N "] must be in [0, 1], not %g", f.element.position,
                        shown(f.element.value));
        break;
    case KERNI_FAULT_NOT_FINITE:
        kerni_set_error("src[" N "], in channel " N ", must be finite, not %g", f.element.position,
                        f.element.channel, shown(f.element.value));
        break;
    case KERNI_FAULT_ZERO_POINT:
        kerni_set_error("params->zero_points[" N "] must be in [" N ", " N "], not " N, f.codes.channel,
                        f.codes.qmin, f.codes.qmax, f.codes.zero_point);
        break;
    case KERNI_FAULT_TOO_WIDE:
        kerni_set_error("src has a range so wide that its scale overflows with the codes [" N ", " N "]",
                        f.codes.qmin, f.codes.qmax);
        break;
    case KERNI_FAULT_RANGE:
        kerni_set_error("min[" N "] and max[" N "] must be a range with a finite scale, not [%g, %g]",
                        f.range.channel, f.range.channel, shown(f.range.min), shown(f.range.max));
        break;
    case KERNI_FAULT_ROW_HEADER: describe_row_header(&f); break;
    case KERNI_FAULT_ROW_VALUE:
        kerni_set_error("row " N " of src has %g in column " N ", which %s cannot hold", f.row_value.row,
                        shown(f.row_value.value), f.row_value.column,
                        traits_of(f.row_value.dst_format)->name);
        break;
    case KERNI_FAULT_ROW_SPAN: describe_row_span(&f); break;
    case KERNI_FAULT_OFFSET: describe_offset(&f); break;
    case KERNI_FAULT_UNCOVERED:
        kerni_set_error(
            "offsets run from " N " to " N ", which leaves out some of the " N " indices: "
            "they must start with 0 and end with that number, unless the batch is marked as partial",
            f.coverage.first_offset, f.coverage.last_offset, f.coverage.index_count);
        break;
    case KERNI_FAULT_INDEX:
    case KERNI_FAULT_REMAP:
    case KERNI_FAULT_REMAPPED:
    case KERNI_FAULT_UNFETCHED: describe_lookup(&f); break;
    case KERNI_FAULT_GRADIENT: describe_gradient(&f); break;
    case KERNI_FAULT_ROOM:
        kerni_set_error("row_gradients->values.count is " N ", but the batch names " N " rows",
                        f.room.available, f.room.needed);
        break;
    case KERNI_FAULT_VALUE_ROOM:
        kerni_set_error("dst->count is " N ", but there are " N " values", f.room.available, f.room.needed);
        break;
    case KERNI_FAULT_TOTAL:
        kerni_set_error("dst->bounds of i32 cannot count " N " values", f.room.needed);
        break;
    case KERNI_FAULT_BOUND:
    case KERNI_FAULT_LENGTH: describe_bound(&f); break;
    case KERNI_FAULT_PERMUTATION:
        kerni_set_error("permutation[" N "] is " N ", but src has " N " features", f.permutation.position,
                        f.permutation.entry, f.permutation.features);
        break;
    case KERNI_FAULT_NARROWING:
        kerni_set_error("srcs[" N "].values[" N "] is " N ", which does not fit i32", f.narrowing.label,
                        f.narrowing.position, f.narrowing.value);
        break;
    case KERNI_FAULT_CHOICE:
    case KERNI_FAULT_REPEAT: describe_choice(&f); break;
    case KERNI_FAULT_OVERFLOW:
        kerni_set_error("the result for segment " N " does not fit i32", f.element.position);
        break;
    case KERNI_FAULT_GRADIENT_ROOM:
        kerni_set_error("gradient_count is " N ", but " N " values are selected", f.room.available,
                        f.room.needed);
        break;
    case KERNI_FAULT_BUCKET:
        kerni_set_error("the bucket of id " N " has " N " slots from " N ", but must lie within the map's " N
                        " and have more than " N,
                        f.bucket.position, f.bucket.size, f.bucket.start, f.bucket.slots,
                        f.bucket.reserved_slots);
        break;
    case KERNI_FAULT_PREDICTION: describe_sample(&f, "predictions", "a number"); break;
    case KERNI_FAULT_TASK_LABEL: describe_sample(&f, "labels", "in [0, 1]"); break;
    case KERNI_FAULT_WEIGHT: describe_sample(&f, "weights", "finite and not negative"); break;
    case KERNI_NO_FAULT: return KERN_OK;
    }
    return KERN_OUT_OF_RANGE;
}
