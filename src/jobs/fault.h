/* Bad data in an array, described in numbers so that a device can record it and the host put it in words. */
#ifndef KERNI_JOBS_FAULT_H
#define KERNI_JOBS_FAULT_H

#include "kern/core.h"
#include "runtime/base.h"

/* Each names its `numbers`, then its `values`. */
typedef enum kerni_fault_kind {
    KERNI_NO_FAULT,
    KERNI_FAULT_SCALE,      /* channel; scale */
    KERNI_FAULT_MULTIPLIER, /* column; multiplier */
    KERNI_FAULT_ZERO_POINT, /* channel, zero point, qmin, qmax */
    KERNI_FAULT_RANGE,      /* channel; min, max */
    KERNI_FAULT_NOT_FINITE, /* position, channel; value */
    KERNI_FAULT_TOO_WIDE,   /* qmin, qmax */
    KERNI_FAULT_ROW_HEADER, /* row, source format, destination format; the header's two numbers */
    KERNI_FAULT_ROW_VALUE,  /* row, column, destination format; value */
    KERNI_FAULT_ROW_SPAN,   /* row, 0, destination format; min, max */
    KERNI_FAULT_OFFSET,     /* its number, offset, the one before, index_count, batch */
    KERNI_FAULT_UNCOVERED,  /* first offset, last offset, index_count */
    KERNI_FAULT_INDEX,      /* feature, position, index, table, its rows */
    KERNI_FAULT_REMAP,      /* feature, position, index, table, its remap_count */
    KERNI_FAULT_REMAPPED,   /* feature, position, index, table, its rows, the row */
    KERNI_FAULT_UNFETCHED,  /* feature, position, index */
    KERNI_FAULT_GRADIENT,   /* feature, position, row, column, the limit's f32 bits; element, sample weight */
    KERNI_FAULT_ROOM,       /* room, entries */
    KERNI_FAULT_BOUND,      /* label, position, offset, the least and the most that it may be */
    KERNI_FAULT_LENGTH,     /* label, position, length, the least and the most that it may be, the most sum */
    KERNI_FAULT_PERMUTATION, /* position, entry, features */
    KERNI_FAULT_VALUE_ROOM,  /* room, values */
    KERNI_FAULT_TOTAL,       /* room, values */
    KERNI_FAULT_NARROWING,   /* label, position, element */
    KERNI_FAULT_LABEL,       /* position; label */
    KERNI_FAULT_SAMPLE       /* task, position, 0 for a prediction, 1 for a label or 2 for a weight; that */
} kerni_fault_kind;

/* Which argument has some bounds. A label that is not negative is a number in `srcs`. */
typedef enum kerni_bounds_label {
    KERNI_IN_SRC = -1,
    KERNI_IN_JAGGED = -2,
    KERNI_IN_LENGTHS = -3,
    KERNI_IN_OFFSETS = -4
} kerni_bounds_label;

typedef struct kerni_fault {
    kerni_fault_kind kind;
    int64_t numbers[6];
    float values[2];
} kerni_fault;

/* Sets the message, and returns KERN_OUT_OF_RANGE; or KERN_OK for no fault. */
__attribute__((cold)) kern_status kerni_report(kerni_fault fault);

#endif
