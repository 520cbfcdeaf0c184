/* What all suites use. Check runs each test in its own process, so random numbers start from the same seed
 * in each, and what a test changes does not last. */
#ifndef TESTS_SUPPORT_SUPPORT_H
#define TESTS_SUPPORT_SUPPORT_H

#include <check.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "suites.h"
#include "tests/reference/reference.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* ---- Assertions ---- */

#define ASSERT_OK(call) ck_assert_msg((call) == KERN_OK, "%s failed: %s", #call, kern_last_error())

/* The call must fail with `status`, and its message must hold `words`. */
#define ASSERT_FAILS(status, call, words)                                                                    \
    do {                                                                                                     \
        ck_assert_int_eq(call, status);                                                                      \
        ck_assert_msg(strstr(kern_last_error(), words), "'%s' lacks '%s'", kern_last_error(), words);        \
    } while (0)

/* Equal bit for bit, except that all NaNs are equal. */
bool same_value(double a, double b);
void assert_same_array(kern_dtype type, const void *actual, const void *expected, int64_t n,
                       const char *what);

/* ---- Random inputs ---- */

uint32_t random_bits(void);
int64_t random_in(int64_t least, int64_t most);
double random_real(double least, double most);
#define RANDOM_OF(array) ((array)[random_in(0, COUNT(array) - 1)])

extern const kern_dtype float_types[3], code_types[3];

/* Any valid parameters, with every kind of range. */
kern_qparams random_qparams(kern_dtype code_type);

kern_choose_options random_choose_options(kern_dtype code_type);

/* Mostly in the range of the codes, which must be spelled out; often at a tie between two; and at times huge,
 * tiny or NaN. */
float random_value_for(const kern_qparams *p);

typedef struct shape {
    int64_t outer, channels, inner;
} shape;

int64_t elements_of(shape s);
int64_t channel_of(shape s, int64_t i);

/* Small shapes of every kind, with lengths on both sides of each tier's vectors and blocks. */
shape random_shape(void);

/* Shapes that are large enough for threads and for streaming, one for each way of cutting them up. */
enum { LARGE_SHAPES = 12 };
extern const shape large_shapes[LARGE_SHAPES];

/* ---- Memory ---- */

/* Memory that starts or ends at an unmapped page, or else at a random address. The bytes around it are
 * checked when it is released. It starts out as UNTOUCHED. */
enum { UNTOUCHED = 0xa5 };
void *guarded(int64_t bytes);

/* The same at a multiple of `alignment`. */
void *guarded_aligned(int64_t bytes, int64_t alignment);

#define GUARDED(type, count) ((type *)guarded_aligned((int64_t)sizeof(type) * (count), _Alignof(type)))

void *writable_copy(kern_dtype type, const void *array, int64_t n);

/* Zeros that take up memory only where they are used. They last until the test ends. */
void *sparse_zeros(int64_t bytes);

void make_read_only(const void *memory);
void release_guarded(void);
bool is_untouched(const void *memory, int64_t bytes);

/* ---- Tables ---- */

/* In guarded memory, dense or with any gap between rows. */
kern_rows new_table(kern_row_format format, int64_t count, int64_t dim);
void assert_gaps_untouched(const kern_rows *table);

/* Rows of every kind that all formats can hold. The table is read-only. */
void random_row(float *x, int64_t dim);
kern_rows random_table(kern_row_format format, int64_t count, int64_t dim);

/* These stay writable. The first has values in [-1, 1], and the second packs those of `x`. */
kern_rows uniform_table(kern_row_format format, int64_t count, int64_t dim);
kern_rows table_of(kern_row_format format, int64_t count, int64_t dim, const float *x);

/* Unpacked and dense. */
float *values_of(const kern_rows *table);

/* For float rows of one type. Those of `actual` must also have their gaps untouched. */
void assert_same_rows(const kern_rows *actual, const kern_rows *expected, const char *what);

/* ---- Observers, which last until the test ends ---- */

kern_observer *new_observer(kern_observer_options options);
kern_observer *keep_observer(kern_observer *observer);
void release_observers(void);
void assert_seen(const kern_observer *observer, int64_t count, int64_t skipped);

typedef struct saved_observer {
    unsigned char *data;
    int64_t bytes;
} saved_observer;

saved_observer save_observer(const kern_observer *observer);
double saved_bin(saved_observer saved, int bin);

/* ---- Contexts ---- */

/* Ways to run a call: on the calling thread, on kern's pool or on a host's, and as if the data did or did not
 * fit in the cache. The context lasts until the test ends. */
enum { CONTEXT_KINDS = 4 };
kern_context *use_context_kind(int context_kind);
void release_context_kinds(void);

/* What a context has asked of its allocator. Call number `fail_at`, counted from 1, fails. */
typedef struct allocation_counts {
    int calls, live, fail_at;
    int64_t bytes;
} allocation_counts;

/* For a context with three threads that allocates through `l`. */
kern_cpu_options options_with(allocation_counts *l);

/* Such a context. The allocation counts counts calls and bytes from after its creation. */
kern_context *context_with(allocation_counts *l);

#endif
