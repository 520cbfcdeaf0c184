/* Generators: every CPU operation, called with seeded arguments, and a digest of what it wrote.
 *
 * A generator draws its arguments, asks for arrays of the sizes that they imply, and makes its calls. The
 * runner decides the rest: the context, what happens around each call, and whether a fuzzer replaces the
 * arguments. So one list of generators serves the digests, the fuzzer, and the tests of allocations, threads
 * and modes.
 *
 * Inputs are made of bits, without libm. C leaves the order of arguments and initializers open, so a
 * statement may draw only once; arrays draw too. Fuzzed values do not count, since only a fuzzer makes them.
 */
#ifndef TESTS_PROPERTIES_GENERATORS_H
#define TESTS_PROPERTIES_GENERATORS_H

#include <stdbool.h>

#include "kern/kern.h"

/* ---- Running ---- */

typedef struct generator {
    const char *name;
    void (*generate)(kern_context *ctx);
    int rounds, large_rounds; /* the large ones come last, and have work for three threads */
} generator;

/* NULL past the last. */
const generator *generator_at(int index);

typedef struct run_options {
    kern_context *ctx;
    int skew; /* bytes from a cache line to each array, as far as its type allows */

    /* Each may be NULL. A call is made again if `after` returns true, and `record` gets its last attempt. */
    void (*before)(void);
    bool (*after)(const char *function, kern_status status);
    void (*record)(const char *function, uint64_t digest);

    /* If not, a failure ends the program. If so, it must leave alone what its status promises. */
    bool calls_may_fail;

    /* A fuzzer's bytes, which decide the draws and the fuzzed values for as long as they last. */
    const uint8_t *fuzz_input;
    size_t fuzz_input_bytes;
} run_options;

/* Returns the digest of all the round's calls. Any number of threads may run rounds at once. */
uint64_t run_round(const generator *s, int round, run_options on);

/* A sample is the first few rounds of each generator, and its last. */
int next_sampled_round(const generator *s, int round);
uint64_t run_sampled_rounds(run_options on);

/* ---- Arguments ---- */

int64_t draw(int64_t least, int64_t most);
bool is_large(void);

/* These return what they are given, unless a fuzzer prefers something wild. */
int64_t fuzzed_int(int64_t value);
double fuzzed_real(double value);
size_t fuzzed_size(size_t size);
void *fuzzed_pointer(const void *pointer);

#define SIZED(type) ((type){.size = fuzzed_size(sizeof(type))})

/* Draws that a fuzzer may replace. A large round gets a length of a little over `large`. */
int64_t any(int64_t least, int64_t most);
int64_t any_length(int64_t most, int64_t large);
float any_scale(void);
kern_dtype any_float_type(void);
kern_dtype any_index_type(void);

/* Lengths from fuzzed ones. -1 stands for any that is negative or above 2^56. */
int64_t plus(int64_t a, int64_t b);
int64_t times(int64_t a, int64_t b);
int64_t strided(int64_t rows, int64_t length, int64_t stride);

/* A list of the generator's own, with room for MOST_LISTED; or NULL if `count` is more, and yet allowed. */
enum { MOST_LISTED = 5 };
void *listed(const void *list, int64_t count);

/* ---- Arrays ----
 *
 * They last for the round, and have exactly `count` elements. One of an impossible length is tiny, and one
 * that is merely too long is NULL, so a call has to refuse both. A fuzzer may also withhold an array, lay it
 * over an earlier one, or spoil some of its values. */

typedef enum value_kind {
    FINITE,   /* small, with ties, zeros and subnormals; any at all for integers */
    ODD,      /* the same, with a few infinities, NaNs and huge values */
    FRACTION, /* in [2^-9, 1); 0 or 1 for integers */
    BLANK     /* an output, which joins the digest of the next call */
} value_kind;

void *array_of(kern_dtype type, int64_t count, value_kind kind);
void *integers_of(kern_dtype type, int64_t count, int64_t least, int64_t most);

/* For `segments` that hold at most `count` values. */
void *bounds_of(kern_dtype type, kern_bounds_form form, int64_t segments, int64_t count);

/* Dense, or with gaps. Packed rows are always FINITE or BLANK. */
kern_rows rows_of(kern_row_format format, int64_t count, int64_t dim, value_kind kind);

/* The same as array_of(), aligned as a pointer to the type must be. */
float *floats_of(int64_t count, value_kind kind);
void *aligned_array_of(kern_dtype type, int64_t count, value_kind kind);
int32_t *int32s_of(int64_t count, int32_t least, int32_t most);

/* Lets the next call change an array. Unless that succeeds, it must stay as it is. */
void will_update(const void *data);

/* ---- Calls ---- */

#define CALL(function, ...)                                                                                  \
    do                                                                                                       \
        begin_call(#function);                                                                               \
    while (end_call(function(__VA_ARGS__)))

void begin_call(const char *function);
bool end_call(kern_status status);

/* Adds a result of the last call that is in no array. */
void digest_bytes(const void *result, size_t bytes);

extern const generator quantize_generators[], embedding_generators[], sparse_generators[], layer_generators[];

#endif
