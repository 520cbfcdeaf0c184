/* How an entry point gets into its context's log. The log itself is in profile/log, which is reached only
 * through pointers, so a program that makes no log links none of that code. */
#ifndef KERNI_PROFILE_LOGGED_CALL_H
#define KERNI_PROFILE_LOGGED_CALL_H

#include "kern/linear.h"
#include "kern/sparse.h"
#include "kern/table_set.h"
#include "runtime/context.h"
#include "runtime/float_mode.h"

/* What the log makes of an argument. */
typedef enum kerni_argument_kind {
    KERNI_IS_ABSENT,
    KERNI_IS_INTEGER,
    KERNI_IS_ENUM,
    KERNI_IS_TYPE,
    KERNI_IS_FORMAT,
    KERNI_IS_REAL,
    KERNI_IS_ADDRESS,
    /* The rest point to structs, which the log copies. */
    KERNI_IS_ROWS,
    KERNI_IS_TABLES,    /* one table, unless the next argument is their count */
    KERNI_IS_TABLE_SET, /* which is logged as its tables */
    KERNI_IS_BAGS,
    KERNI_IS_JAGGED,
    KERNI_IS_QPARAMS,
    KERNI_IS_CHANNEL_QPARAMS,
    KERNI_IS_WEIGHTS,
    KERNI_IS_WEIGHTS_OPTIONS,
    KERNI_IS_CACHE
} kerni_argument_kind;

/* No entry point takes a long double, so long doubles pad a short list of arguments. Any other type of the
 * size of an int is logged as an enum. */
/* clang-format off */
#define KERNI_KIND_OF(x) _Generic((x),                                                                       \
    long double: KERNI_IS_ABSENT,                                                                            \
    int64_t: KERNI_IS_INTEGER,                                                                               \
    size_t: KERNI_IS_INTEGER,                                                                                \
    kern_dtype: KERNI_IS_TYPE,                                                                               \
    float: KERNI_IS_REAL,                                                                                    \
    double: KERNI_IS_REAL,                                                                                   \
    const kern_rows *: KERNI_IS_ROWS,                                                                        \
    const kern_table *: KERNI_IS_TABLES,                                                                     \
    const kern_table_set *: KERNI_IS_TABLE_SET,                                                              \
    const kern_bags *: KERNI_IS_BAGS,                                                                        \
    const kern_jagged *: KERNI_IS_JAGGED,                                                                    \
    const kern_qparams *: KERNI_IS_QPARAMS,                                                                  \
    const kern_channel_qparams *: KERNI_IS_CHANNEL_QPARAMS,                                                  \
    const kern_weights *: KERNI_IS_WEIGHTS,                                                                  \
    const kern_weights_options *: KERNI_IS_WEIGHTS_OPTIONS,                                                  \
    kern_cache *: KERNI_IS_CACHE,                                                                            \
    default: sizeof(__typeof__(x)) == sizeof(int) ? KERNI_IS_ENUM : KERNI_IS_ADDRESS)
/* clang-format on */

enum { KERNI_MOST_ARGUMENTS = 10 };
#define KERNI_FIRST(first, ...) (first)

/* A glimpse is a summary of a call's data that the log keeps for the advisor, since the data may be gone by
 * the time of a report. */
typedef enum kerni_glimpse {
    KERNI_NO_GLIMPSE,
    KERNI_GLIMPSE_RANGE,  /* the results of kern_min_max() */
    KERNI_GLIMPSE_WEIGHTS /* a hash of what kern_weights_pack() read */
} kerni_glimpse;

/* What the log knows of an entry point. */
typedef struct kerni_signature {
    const char *name;
    const char *arguments; /* their names, as in "ctx, type, x, n" */
    uint8_t glimpse;
    uint8_t kinds[KERNI_MOST_ARGUMENTS + 1]; /* of the arguments after the context, then KERNI_IS_ABSENT */
} kerni_signature;

/* Defines `signature`. The caller pads the arguments with long doubles, so that `a` to `k` always exist. */
#define KERNI_SIGNATURE(name, arguments, glimpse, ctx, a, b, c, d, e, f, g, h, i, j, k, ...)                 \
    _Static_assert(KERNI_KIND_OF(k) == KERNI_IS_ABSENT,                                                      \
                   name " has more than KERNI_MOST_ARGUMENTS arguments");                                    \
    static const kerni_signature signature = {                                                               \
        name,                                                                                                \
        arguments,                                                                                           \
        glimpse,                                                                                             \
        {KERNI_KIND_OF(a), KERNI_KIND_OF(b), KERNI_KIND_OF(c), KERNI_KIND_OF(d), KERNI_KIND_OF(e),           \
         KERNI_KIND_OF(f), KERNI_KIND_OF(g), KERNI_KIND_OF(h), KERNI_KIND_OF(i), KERNI_KIND_OF(j)}}

/* How entry points reach a log. It is the first member of kern_log. */
typedef struct kerni_recorder {
    /* Moves the context's `log` to its `open_log`. */
    void (*begin)(kern_context *);
    /* Takes the call's arguments, moves the log back, and returns `status`. */
    kern_status (*end)(const kerni_signature *, kern_status status, kern_context *, ...);
} kerni_recorder;

/* The first line of an entry point, with its name and its arguments in their order. With a log, the function
 * calls itself without the log, and records that call. So every way out is seen, and calls that kern itself
 * makes meanwhile are not logged. The recursion is one deep, and goes through a pointer for the linter's
 * sake. With a log or without, the call runs in the default floating-point mode, and counts towards the
 * expiry of the context's scratch. */
#define KERNI_LOG(function, ...) KERNI_LOG_WITH(KERNI_NO_GLIMPSE, function, __VA_ARGS__)

#define KERNI_LOG_WITH(glimpse, function, ...)                                                               \
    do {                                                                                                     \
        KERNI_IN_DEFAULT_MODE(function, __VA_ARGS__);                                                        \
        kern_context *const logging = KERNI_FIRST(__VA_ARGS__, 0);                                           \
        if (__builtin_expect(logging && logging->log, 0)) {                                                  \
            KERNI_SIGNATURE(#function, #__VA_ARGS__, glimpse, __VA_ARGS__, 0.L, 0.L, 0.L, 0.L, 0.L, 0.L,     \
                            0.L, 0.L, 0.L, 0.L, 0.L, 0.L);                                                   \
            __typeof__(function) *const itself = function;                                                   \
            logging->log->begin(logging);                                                                    \
            const kern_status logged = itself(__VA_ARGS__);                                                  \
            return logging->open_log->end(&signature, logged, __VA_ARGS__);                                  \
        }                                                                                                    \
        kerni_count_call(logging);                                                                           \
    } while (0)

/* kerni_enter_short_call() for a path that has only integer arithmetic, and so is the same in every mode. */
KERNI_INLINE bool kerni_enter_short_integer_call(kern_context *ctx)
{
    if (!ctx)
        return true;
    const int64_t calls = ctx->scratch_use.calls + 1;
    if (__builtin_expect(ctx->kernels || ctx->log || calls == ctx->scratch_use.expiry, 0))
        return false;
    ctx->scratch_use.calls = calls;
    return true;
}

/* Stands in for KERNI_LOG() on a path for short calls, which then makes no call before its kernel and so
 * saves no registers. Returns true, and counts the call, if the context is the CPU's and KERNI_LOG() would do
 * nothing else. Otherwise the entry point must go on to a function that starts with KERNI_LOG(). */
KERNI_INLINE bool kerni_enter_short_call(kern_context *ctx)
{
    return __builtin_expect(kerni_get_float_mode() == 0, 1) && kerni_enter_short_integer_call(ctx);
}

#endif
