/* Bad data in an array, described in numbers, so that a device can record it and the host put it in words. */
#ifndef KERNI_JOBS_FAULT_H
#define KERNI_JOBS_FAULT_H

#include "kern/core.h"
#include "runtime/base.h"

/* Each comment names the member of kerni_fault that holds the details. */
typedef enum kerni_fault_kind {
    KERNI_NO_FAULT,
    KERNI_FAULT_SCALE,         /* element */
    KERNI_FAULT_MULTIPLIER,    /* element */
    KERNI_FAULT_LABEL,         /* element */
    KERNI_FAULT_NOT_FINITE,    /* element, with its channel */
    KERNI_FAULT_ZERO_POINT,    /* codes */
    KERNI_FAULT_TOO_WIDE,      /* codes: only qmin and qmax */
    KERNI_FAULT_RANGE,         /* range */
    KERNI_FAULT_ROW_HEADER,    /* row_header */
    KERNI_FAULT_ROW_VALUE,     /* row_value */
    KERNI_FAULT_ROW_SPAN,      /* row_span */
    KERNI_FAULT_OFFSET,        /* offset */
    KERNI_FAULT_UNCOVERED,     /* coverage */
    KERNI_FAULT_INDEX,         /* lookup: the index is outside its table */
    KERNI_FAULT_REMAP,         /* lookup: the index is outside its table's remapping */
    KERNI_FAULT_REMAPPED,      /* lookup: the remapped row is outside its table */
    KERNI_FAULT_UNFETCHED,     /* lookup: the index has changed since its prefetch */
    KERNI_FAULT_GRADIENT,      /* gradient */
    KERNI_FAULT_ROOM,          /* room, for the gradients of rows */
    KERNI_FAULT_VALUE_ROOM,    /* room, for jagged values */
    KERNI_FAULT_TOTAL,         /* room: i32 bounds cannot count the values */
    KERNI_FAULT_BOUND,         /* bound, which is an offset */
    KERNI_FAULT_LENGTH,        /* bound, which is a length */
    KERNI_FAULT_PERMUTATION,   /* permutation */
    KERNI_FAULT_NARROWING,     /* narrowing */
    KERNI_FAULT_CHOICE,        /* choice */
    KERNI_FAULT_REPEAT,        /* choice: the index has come before */
    KERNI_FAULT_OVERFLOW,      /* element: only the position, which is a segment's */
    KERNI_FAULT_GRADIENT_ROOM, /* room, in the gradient of a selection */
    KERNI_FAULT_BUCKET,        /* bucket */
    KERNI_FAULT_PREDICTION,    /* sample */
    KERNI_FAULT_TASK_LABEL,    /* sample */
    KERNI_FAULT_WEIGHT         /* sample */
} kerni_fault_kind;

/* Names the argument that holds some bounds. A label that is not negative is a place in `srcs`. */
typedef enum kerni_bounds_label {
    KERNI_IN_SRC = -1,
    KERNI_IN_JAGGED = -2,
    KERNI_IN_LENGTHS = -3,
    KERNI_IN_OFFSETS = -4
} kerni_bounds_label;

/* Names the argument that holds some indices. A label that is not negative is a place in `selections`. */
typedef enum kerni_choice_label {
    KERNI_IN_INDICES = -1,
    KERNI_IN_PICKS = -2,
    KERNI_IN_PERMUTATION = -3
} kerni_choice_label;

/* CUDA compiles its initializers as C++, so they must name the fields in this order. */
/* clang-format off */
typedef struct kerni_fault {
    kerni_fault_kind kind;
    union {
        struct { int64_t position, channel; float value; } element;
        struct { int64_t channel, zero_point, qmin, qmax; } codes;
        struct { int64_t channel; float min, max; } range;
        struct { int64_t row, src_format, dst_format; float scale, bias; } row_header; /* FP8's divisor is `scale` */
        struct { int64_t row, column, dst_format; float value; } row_value;
        struct { int64_t row, dst_format; float min, max; } row_span;
        struct { int64_t position, value, previous, index_count, feature, bag; } offset;
        struct { int64_t first_offset, last_offset, index_count; } coverage;
        struct { int64_t feature, position, index, table, limit, remapped_row; } lookup;
        struct { int64_t feature, position, row, column; float limit, value, sample_weight; } gradient;
        struct { int64_t available, needed; } room;
        struct { int64_t label, position, value, least, most, value_count; } bound;
        struct { int64_t position, entry, features; } permutation;
        struct { int64_t label, position, value; } narrowing;
        struct { int64_t label, position, index, limit; } choice;
        struct { int64_t position, start, size, slots, reserved_slots; } bucket;
        struct { int64_t task, position; float value; } sample;
    };
} kerni_fault;
/* clang-format on */

/* Sets the message, and returns KERN_OUT_OF_RANGE; or returns KERN_OK for KERNI_NO_FAULT. */
__attribute__((cold)) kern_status kerni_report(kerni_fault fault);

#endif
