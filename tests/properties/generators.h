/* Generators: every CPU operation, called with seeded arguments, and a digest of what it wrote.
 *
 * A generator is a function that draws arguments, asks for arrays of the sizes that they imply, and makes its
 * calls through CALL(). One run of it, with one seed, is a round. The test that runs the round decides the
 * rest in run_options: the context, what happens around each call, and whether a fuzzer replaces the
 * arguments. So one list of generators serves the digests, the fuzzer, and the tests of allocations, threads
 * and floating-point modes.
 *
 * Inputs must be the same in every build, so they are made from bits, without libm. C leaves the order of
 * arguments and initializers open, so a statement may draw only once, and asking for an array is a draw. The
 * fuzzed_*() functions are not draws, since they act only under a fuzzer. */
#ifndef TESTS_PROPERTIES_GENERATORS_H
#define TESTS_PROPERTIES_GENERATORS_H

#include <stdbool.h>

#include "kern/kern.h"

/* ---- Running ---- */

typedef struct generator {
    const char *name;
    void (*generate)(kern_context *ctx);
    int rounds, large_rounds; /* the last `large_rounds` of the rounds have work for three threads */
} generator;

/* The generators of all families, by number. Returns NULL past the last. */
const generator *generator_at(int index);

typedef struct run_options {
    kern_context *ctx;
    int skew; /* each array starts so many bytes past a cache line, as far as its type allows */

    /* Hooks around each call, of which any may be NULL. The call is made again if `after` returns true, and
     * `record` gets the digest of the last attempt. */
    void (*before)(void);
    bool (*after)(const char *function, kern_status status);
    void (*record)(const char *function, uint64_t digest);

    /* If false, a call that fails ends the program. If true, the call must leave unchanged the arrays that
     * its status promises to. */
    bool calls_may_fail;

    /* A fuzzer's bytes. Until they run out, they decide the draws and the fuzzed values. */
    const uint8_t *fuzz_input;
    size_t fuzz_input_bytes;
} run_options;

/* Returns the digest of all the round's calls. Any number of threads may run rounds at once. */
uint64_t run_round(const generator *g, int round, run_options run);

/* For tests that have no time for every round: the sampled rounds of a generator are its first few, and its
 * last. */
int next_sampled_round(const generator *g, int round);
uint64_t run_sampled_rounds(run_options run);

/* ---- Arguments ---- */

/* From `least` to `most`, inclusive. */
int64_t draw(int64_t least, int64_t most);

/* Whether the current round is a large one. */
bool is_large(void);

/* These return their argument, unless a fuzzer replaces it by an extreme or invalid value. */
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

/* Arithmetic on lengths that may have been fuzzed, without overflow. -1 stands for any result that is
 * negative or above 2^56. strided() gives the elements from a matrix's first to its last. */
int64_t plus(int64_t a, int64_t b);
int64_t times(int64_t a, int64_t b);
int64_t strided(int64_t rows, int64_t length, int64_t stride);

/* Takes an array on the generator's stack, which has room for MOST_LISTED entries. Returns NULL in its place
 * if a fuzzed `count` would make kern read past it. */
enum { MOST_LISTED = 5 };
void *listed(const void *list, int64_t count);

/* ---- Arrays ----
 *
 * An array lasts for the round, and has exactly `count` elements. If a fuzzed `count` is no valid length, the
 * array is tiny; if it is valid but too long to allocate, the array is NULL. A call must refuse both. A
 * fuzzer may also withhold an array, lay it over an earlier one, or spoil some of its values. */

typedef enum value_kind {
    FINITE,   /* small floats, with ties, zeros and subnormals; any integers */
    ODD,      /* as FINITE, with a few infinities, NaNs and huge values */
    FRACTION, /* in [2^-9, 1); 0 or 1 for integers */
    BLANK     /* an output, which joins the digest of the next call */
} value_kind;

void *array_of(kern_dtype type, int64_t count, value_kind kind);
void *integers_of(kern_dtype type, int64_t count, int64_t least, int64_t most);

/* The bounds of a jagged array whose `segments` hold at most `count` values. */
void *bounds_of(kern_dtype type, kern_bounds_form form, int64_t segments, int64_t count);

/* A table that is dense, or has gaps between its rows. Packed rows that are not BLANK hold FINITE values. */
kern_rows rows_of(kern_row_format format, int64_t count, int64_t dim, value_kind kind);

/* Like array_of() and integers_of(), but aligned as a pointer to the type must be. */
float *floats_of(int64_t count, value_kind kind);
void *aligned_array_of(kern_dtype type, int64_t count, value_kind kind);
int32_t *int32s_of(int64_t count, int32_t least, int32_t most);
int64_t *int64s_of(int64_t count, int64_t least, int64_t most);

/* Lets the next call change an input in place. If that call fails, the array must stay as it is. */
void will_update(const void *data);

/* ---- Calls ---- */

#define CALL(function, ...)                                                                                  \
    do                                                                                                       \
        begin_call(#function);                                                                               \
    while (end_call(function(__VA_ARGS__)))

void begin_call(const char *function);
bool end_call(kern_status status);

/* Adds to the digest a result of the last call that is in none of the round's arrays. */
void digest_bytes(const void *result, size_t bytes);

extern const generator quantize_generators[], embedding_generators[], sparse_generators[], layer_generators[],
    group_generators[], id_generators[], window_generators[];

#endif
