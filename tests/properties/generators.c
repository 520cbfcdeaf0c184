/* The state of a round: its draws, its arrays, and the checks around its calls. */
#include "generators.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <malloc.h>
#endif

#define LONGEST (INT64_C(1) << 56)
#define PICK(list) ((list)[draw(0, sizeof(list) / sizeof *(list)-1)])

enum { LINE = 64, FIRST_ROUNDS = 8, MOST_ARRAYS = 64, MOST_FUZZED_BYTES = 1 << 16 };

/* Long arrays repeat after this prime number of values, which is quicker than drawing them all. */
enum { PERIOD = 1021 };

/* A byte of the fuzzer's input must be at least so large to replace an argument, or to spoil a value in an
 * array. Text is below both, so a text file gives valid calls to start from. */
enum { INTERVENING_BYTE = 248, SPOILING_BYTE = 192 };

typedef struct array {
    unsigned char *data;
    void *memory; /* the allocation, or NULL if the fuzzer withheld the array or laid it over another */
    void *before; /* a copy from before the current call, if calls may fail */
    int64_t bytes;
    kern_dtype type;
    enum { INPUT, OUTPUT, UPDATED } role;
    bool is_overlaid; /* another array lies over this one, so any call may write it */
} array;

static _Thread_local struct {
    run_options run;
    const char *generator, *function;
    int round;
    bool is_large;
    uint64_t random, digest;
    array arrays[MOST_ARRAYS];
    int array_count;
} current;

static void require(bool condition, const char *complaint)
{
    if (condition)
        return;
    fprintf(stderr, "generator %s, round %d: %s %s (last error: %s)\n", current.generator, current.round,
            current.function, complaint, kern_last_error());
    abort();
}

/* Windows has no aligned allocation that free() takes. */
#ifdef _WIN32
static void *allocate_aligned(size_t bytes) { return _aligned_malloc(bytes ? bytes : 1, LINE); }
static void free_aligned(void *memory) { _aligned_free(memory); }
#else
static void *allocate_aligned(size_t bytes)
{
    void *memory;
    return posix_memalign(&memory, LINE, bytes) == 0 ? memory : NULL;
}
static void free_aligned(void *memory) { free(memory); }
#endif

static uint64_t mix(uint64_t digest, uint64_t word)
{
    digest = (digest ^ word) * 0x9e3779b97f4a7c15;
    return digest ^ digest >> 29;
}

const generator *generator_at(int index)
{
    const generator *const lists[] = {
        quantize_generators, embedding_generators, sparse_generators, layer_generators,
        group_generators,    id_generators,        window_generators, NULL};
    for (const generator *const *list = lists; *list; list++)
        for (const generator *g = *list; g->name; g++)
            if (index-- == 0)
                return g;
    return NULL;
}

uint64_t run_round(const generator *g, int round, run_options run)
{
    current.run = run;
    current.generator = current.function = g->name;
    current.round = round;
    current.is_large = round >= g->rounds - g->large_rounds;
    current.random = mix(2026, (uint64_t)round);
    current.digest = 0;
    g->generate(run.ctx);
    while (current.array_count > 0)
        free_aligned(current.arrays[--current.array_count].memory);
    return current.digest;
}

int next_sampled_round(const generator *g, int round)
{
    return round + 1 < FIRST_ROUNDS || round + 1 == g->rounds ? round + 1 : g->rounds - 1;
}

uint64_t run_sampled_rounds(run_options run)
{
    uint64_t digest = 0;
    for (int i = 0; generator_at(i); i++)
        for (int round = 0; round < generator_at(i)->rounds;
             round = next_sampled_round(generator_at(i), round))
            digest = mix(digest, run_round(generator_at(i), round, run));
    return digest;
}

/* ---- Arguments ---- */

static uint32_t next_bits(void)
{
    current.random = current.random * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(current.random >> 32);
}

static int64_t next_in(int64_t least, int64_t most) { return least + next_bits() % (most - least + 1); }

static bool has_fuzz_input(void) { return current.run.fuzz_input && current.run.fuzz_input_bytes > 0; }

static uint8_t next_fuzz_byte(void)
{
    current.run.fuzz_input_bytes--;
    return *current.run.fuzz_input++;
}

int64_t draw(int64_t least, int64_t most)
{
    if (!has_fuzz_input())
        return next_in(least, most);
    const uint8_t byte = next_fuzz_byte();
    return least + (most - least < 256 ? byte : (int64_t)(mix(1, byte) >> 1)) % (most - least + 1);
}

bool is_large(void) { return current.is_large; }

static bool fuzzer_intervenes(void) { return has_fuzz_input() && next_fuzz_byte() >= INTERVENING_BYTE; }

/* Within 1 of a power of two, of 0, or of once or twice `value`. */
static int64_t extreme_near(int64_t value)
{
    static const int powers[] = {0, 8, 15, 16, 24, 28, 31, 32, 46, 53, 56, 61, 62, 63};
    const uint64_t bases[] = {0, (uint64_t)value, 2 * (uint64_t)value, UINT64_C(1) << PICK(powers)};
    const uint64_t base = draw(0, 1) ? bases[3] : PICK(bases);
    return (int64_t)(base + (uint64_t)draw(-1, 1));
}

int64_t fuzzed_int(int64_t value) { return fuzzer_intervenes() ? extreme_near(value) : value; }

double fuzzed_real(double value)
{
    static const double reals[] = {0,       -0.0,      -1,   1,        100,   1e-45, 1e-300,   3e-39,
                                   FLT_MAX, 1 + 1e-15, 1e19, -FLT_MAX, 1e300, NAN,   INFINITY, -INFINITY};
    return fuzzer_intervenes() ? PICK(reals) : value;
}

/* A fuzzed size is that of an older version of the struct, or one that no version has. */
size_t fuzzed_size(size_t size)
{
    const size_t sizes[] = {0, 8, 16, size - 16, size - 8, size - 4, size + 1, 1032, SIZE_MAX - 7};
    return fuzzer_intervenes() ? PICK(sizes) : size;
}

void *fuzzed_pointer(const void *pointer) { return fuzzer_intervenes() ? NULL : (void *)pointer; }

int64_t any(int64_t least, int64_t most) { return fuzzed_int(draw(least, most)); }

int64_t any_length(int64_t most, int64_t large)
{
    return current.is_large ? any(large, large + large / 16) : any(0, draw(0, 3) ? most : most / 8);
}

/* A power of two gives ties, and only a long fraction gives products that must be rounded. */
float any_scale(void)
{
    const int64_t steps = draw(0, 2) ? draw(1, 4095) : 1024;
    const int64_t rest = steps != 1024 && draw(0, 3) ? draw(0, 4095) : 0;
    return (float)fuzzed_real((double)(4096 * steps + rest) / 0x1p27);
}

kern_dtype any_float_type(void) { return (kern_dtype)any(KERN_F32, KERN_BF16); }
kern_dtype any_index_type(void) { return (kern_dtype)any(KERN_I32, KERN_I64); }

static bool is_length(int64_t n) { return n >= 0 && n <= LONGEST; }

int64_t plus(int64_t a, int64_t b) { return is_length(a) && is_length(b) && a + b <= LONGEST ? a + b : -1; }

int64_t times(int64_t a, int64_t b)
{
    if (a == 0 || b == 0)
        return 0;
    return is_length(a) && is_length(b) && a <= LONGEST / b ? a * b : -1;
}

int64_t strided(int64_t rows, int64_t length, int64_t stride)
{
    return rows > 0 && length != 0 ? plus(times(rows - 1, stride ? stride : length), length)
                                   : times(rows, length);
}

void *listed(const void *list, int64_t count)
{
    return count > MOST_LISTED && count <= 1 << 24 ? NULL : fuzzed_pointer(list);
}

/* ---- Arrays ---- */

static bool is_float(kern_dtype type) { return type >= KERN_F32 && type <= KERN_BF16; }

static int64_t size_of(kern_dtype type)
{
    return type == KERN_I64 ? 8 : type == KERN_F32 || type == KERN_I32 ? 4 : is_float(type) ? 2 : 1;
}

static int fraction_bits(kern_dtype type) { return type == KERN_F32 ? 23 : type == KERN_F16 ? 10 : 7; }
static uint32_t sign_bit(kern_dtype type) { return type == KERN_F32 ? 0x80000000 : 0x8000; }
static uint32_t infinity(kern_dtype type) { return sign_bit(type) - (1U << fraction_bits(type)); }

static void store(const array *a, int64_t i, int64_t value)
{
    switch (size_of(a->type)) {
    case 1: a->data[i] = (unsigned char)value; break;
    case 2: memcpy(a->data + 2 * i, &value, 2); break;
    case 4: memcpy(a->data + 4 * i, &value, 4); break;
    default: memcpy(a->data + 8 * i, &value, 8);
    }
}

static int64_t length_of(const array *a) { return a->memory ? a->bytes / size_of(a->type) : 0; }

static array *new_array(kern_dtype type, int64_t count, int64_t alignment, value_kind kind)
{
    require(current.array_count < MOST_ARRAYS, "has too many arrays");
    array *a = &current.arrays[current.array_count++];
    *a = (array){.bytes = is_length(count) ? count * size_of(type) : 8, .type = type};
    a->role = kind == BLANK ? OUTPUT : INPUT;
    if (current.run.fuzz_input && a->bytes > MOST_FUZZED_BYTES) {
        a->bytes = 0;
    } else if (fuzzer_intervenes()) {
        array *other = &current.arrays[draw(0, current.array_count - 1)];
        unsigned char *at = other->memory && other->bytes >= a->bytes
                                ? other->data + draw(0, 1) * (other->bytes - a->bytes)
                                : NULL;
        a->data = (uintptr_t)at % alignment == 0 ? at : NULL;
        a->bytes = a->data ? a->bytes : 0;
        other->is_overlaid |= a->data != NULL;
    } else {
        const int64_t skew = current.run.skew / alignment * alignment;
        a->memory = allocate_aligned((size_t)(skew + a->bytes));
        require(a->memory, "has no memory");
        a->data = memset((unsigned char *)a->memory + skew, 0xa5, (size_t)a->bytes);
    }
    return a;
}

/* The bits of one element. `is_tiny` gives only zeros, subnormals and the least normal numbers. */
static int64_t next_value(kern_dtype type, value_kind kind, bool is_tiny)
{
    const uint32_t shape = next_bits(), bits = next_bits();
    if (!is_float(type))
        return kind == FRACTION ? bits % 2
                                : (int32_t)bits / (INT64_C(1) << (type == KERN_I32 ? shape % 24 : 0));
    const int width = fraction_bits(type);
    const uint32_t one = infinity(type) >> (width + 1), sign = bits & sign_bit(type);
    const uint32_t fraction = shape & 0x100 ? bits % (1U << width) : bits % 64 << (width - 6);
    if (kind == FRACTION)
        return (one - 1 - (shape >> 16) % 9) << width | fraction;
    if (is_tiny || shape % 32 == 0)
        return sign | (shape & 0x200 ? fraction : 0) | (shape >> 16) % 2 * is_tiny << width;
    return sign | (one - 5 + (shape >> 16) % 8) << width | fraction;
}

/* The bits of an infinity, the largest finite value or a NaN, with either sign. */
static int64_t next_oddity(kern_dtype type)
{
    const uint32_t oddities[] = {infinity(type), infinity(type) - 1, infinity(type) + 1, sign_bit(type) - 1};
    const uint32_t bits = next_bits();
    return oddities[bits % 4] | (bits & sign_bit(type));
}

static void repeat_period(const array *a)
{
    for (int64_t done = PERIOD * size_of(a->type); a->memory && done < a->bytes; done *= 2)
        memcpy(a->data + done, a->data, (size_t)(done < a->bytes - done ? done : a->bytes - done));
}

static void *filled(const array *a, value_kind kind)
{
    const int64_t n = length_of(a);
    if (kind == BLANK || n == 0)
        return a->data;
    const bool is_tiny = draw(0, 11) == 0 && !current.is_large; /* subnormals are slow on some CPUs */
    for (int64_t i = 0; i < n && i < PERIOD; i++)
        store(a, i, next_value(a->type, kind, is_tiny));
    repeat_period(a);
    for (int64_t fresh = n / PERIOD; fresh > 0; fresh--) {
        const int64_t i = next_in(0, n - 1);
        store(a, i, next_value(a->type, kind, is_tiny));
    }
    for (int64_t odd = kind == ODD && is_float(a->type) ? draw(-2, 3) : 0; odd > 0; odd--) {
        const int64_t i = next_in(0, n - 1);
        store(a, i, next_oddity(a->type));
    }
    return a->data;
}

void *array_of(kern_dtype type, int64_t count, value_kind kind)
{
    return filled(new_array(type, count, 1, kind), kind);
}

void *aligned_array_of(kern_dtype type, int64_t count, value_kind kind)
{
    return filled(new_array(type, count, size_of(type), kind), kind);
}

float *floats_of(int64_t count, value_kind kind) { return aligned_array_of(KERN_F32, count, kind); }

static void *filled_between(const array *a, int64_t least, int64_t most)
{
    for (int64_t i = 0; i < length_of(a) && i < PERIOD; i++)
        store(a, i, is_length(most) && most > least ? next_in(least, most) : least);
    repeat_period(a);
    return a->data;
}

void *integers_of(kern_dtype type, int64_t count, int64_t least, int64_t most)
{
    return filled_between(new_array(type, count, 1, FINITE), least, most);
}

int32_t *int32s_of(int64_t count, int32_t least, int32_t most)
{
    return filled_between(new_array(KERN_I32, count, 4, FINITE), least, most);
}

void *bounds_of(kern_dtype type, kern_bounds_form form, int64_t segments, int64_t count)
{
    const array *a = new_array(type, plus(segments, form == KERN_BOUNDS_OFFSETS), 1, FINITE);
    int64_t left = is_length(count) ? count : 0, start = 0;
    for (int64_t i = 0, n = length_of(a); i < n; i++) {
        const int64_t usual = next_in(0, 2 * left / (n - i) + 1), length = usual < left ? usual : left;
        store(a, i, form == KERN_BOUNDS_LENGTHS ? length : start);
        start += length;
        left -= length;
    }
    return a->data;
}

kern_rows rows_of(kern_row_format format, int64_t count, int64_t dim, value_kind kind)
{
    const kern_dtype type = is_float((kern_dtype)format) ? (kern_dtype)format : KERN_U8;
    const int64_t bytes = kern_row_bytes(format, dim), gap = draw(-4, 3) * size_of(type);
    kern_rows rows = {format, NULL, count, dim, fuzzed_int(gap > 0 ? bytes + gap : 0)};
    const int64_t extent = strided(count, bytes, rows.stride_bytes);
    const array *a = new_array(type, extent < 0 ? -1 : (extent + size_of(type) - 1) / size_of(type), 1, kind);
    rows.data = filled(a, kind);
    if (type == KERN_U8 && kind != BLANK && a->memory && extent > 0) {
        const kern_rows values = {KERN_ROW_F32, array_of(KERN_F32, times(count, dim), FINITE), count, dim, 0};
        require(kern_rows_convert(NULL, &values, &rows, NULL) == KERN_OK || current.run.fuzz_input,
                "has no table");
    }
    return rows;
}

int64_t *int64s_of(int64_t count, int64_t least, int64_t most)
{
    return filled_between(new_array(KERN_I64, count, 8, FINITE), least, most);
}

void will_update(const void *data)
{
    for (array *a = current.arrays; a < current.arrays + current.array_count; a++)
        if (a->data == data)
            a->role = UPDATED;
}

/* ---- Calls ---- */

static void spoil_a_value(void)
{
    const array *a = &current.arrays[draw(0, current.array_count - 1)];
    if (length_of(a) > 0)
        store(a, draw(0, length_of(a) - 1),
              is_float(a->type) ? next_oddity(a->type) : extreme_near(next_in(0, 99)));
}

void begin_call(const char *function)
{
    current.function = function;
    while (current.array_count > 0 && has_fuzz_input() && next_fuzz_byte() >= SPOILING_BYTE)
        spoil_a_value();
    for (array *a = current.arrays; current.run.calls_may_fail && a < current.arrays + current.array_count;
         a++) {
        if (a->memory) {
            require((a->before = malloc((size_t)a->bytes + 1)), "has no memory");
            memcpy(a->before, a->data, (size_t)a->bytes);
        }
    }
    if (current.run.before)
        current.run.before();
}

static void check_unchanged(array *a, kern_status status)
{
    const bool may_have_begun = status == KERN_OUT_OF_RANGE || status == KERN_OUT_OF_MEMORY;
    const bool may_change = status == KERN_OK ? a->role != INPUT || a->is_overlaid
                                              : may_have_begun && (a->role == OUTPUT || a->is_overlaid);
    require(may_change || !a->before || memcmp(a->before, a->data, (size_t)a->bytes) == 0,
            a->role == INPUT ? "wrote to an input" : "failed, and yet wrote");
    free(a->before);
    a->before = NULL;
}

/* Every NaN has the same digest, since devices differ in a NaN's sign and payload. */
static uint64_t digest_of(uint64_t digest, kern_dtype type, const unsigned char *data, int64_t bytes)
{
    const int width = 8 * (int)size_of(type);
    const uint64_t ones = width == 32 ? 0x100000001 : 0x1000100010001, signs = ones * sign_bit(type);
    const uint64_t past_infinity = is_float(type) ? ones * (sign_bit(type) - 1 - infinity(type)) : 0;
    for (int64_t i = 0; i < bytes; i += 8) {
        uint64_t word = 0;
        if (bytes - i >= 8)
            memcpy(&word, data + i, 8);
        else
            memcpy(&word, data + i, (size_t)(bytes - i));
        const uint64_t nans = ((word & ~signs) + past_infinity) & signs; /* a NaN carries into its sign */
        digest = mix(digest, nans ? word | nans | (nans - (nans >> (width - 1))) : word);
    }
    return digest;
}

static void record(uint64_t digest)
{
    current.digest = mix(current.digest, digest);
    if (current.run.record)
        current.run.record(current.function, digest);
}

bool end_call(kern_status status)
{
    const bool repeats = current.run.after && current.run.after(current.function, status);
    require(status == KERN_OK || current.run.calls_may_fail, "failed");
    require(status == KERN_OK || (status < KERN_DEVICE_ERROR && *kern_last_error()),
            "failed without a reason");
    uint64_t digest = mix(1, status);
    for (array *a = current.arrays; a < current.arrays + current.array_count; a++) {
        check_unchanged(a, status);
        if (status == KERN_OK && a->role != INPUT)
            digest = digest_of(digest, a->type, a->data, a->bytes);
        a->role = repeats ? a->role : INPUT;
    }
    if (!repeats)
        record(digest);
    return repeats;
}

void digest_bytes(const void *result, size_t bytes) { record(digest_of(1, KERN_U8, result, (int64_t)bytes)); }
