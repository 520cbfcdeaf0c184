/* The summaries of a call's data that the log keeps: see kerni_glimpse. */
#include "profile/log/log.h"
#include "runtime/dtype.h"

/* Hashes the bytes eight at a time, each with its place. `key` tells one array or row from another. */
static uint64_t hash_of(const char *data, int64_t bytes, uint64_t key)
{
    uint64_t sum = 0, word;
    int64_t at = 0;
    for (; at + 8 <= bytes; at += 8) {
        memcpy(&word, data + at, 8);
        sum += kerni_random(word, (uint64_t)at);
    }
    word = 0;
    memcpy(&word, data + at, (size_t)(bytes - at));
    return kerni_random(sum + kerni_random(word, (uint64_t)at), key);
}

/* Hashes all that kern_weights_pack() read. With only a sample, the advice to pack once could be given for
 * weights that change. */
static uint64_t fingerprint(const kerni_value *arguments)
{
    enum { TYPE, SRC, OUTPUTS, INPUTS, STRIDE, OPTIONS }; /* its arguments after the context */
    const kern_weights_options none = {0},
                               *options = arguments[OPTIONS].address ? arguments[OPTIONS].address : &none;
    const kern_dtype type = (kern_dtype)arguments[TYPE].integer;
    const bool by_input = options->layout == KERN_LAYOUT_ROW_PER_INPUT;
    const int64_t size = kerni_dtype_size(type), rows = arguments[by_input ? INPUTS : OUTPUTS].integer,
                  row_bytes = size * arguments[by_input ? OUTPUTS : INPUTS].integer,
                  stride = arguments[STRIDE].integer ? size * arguments[STRIDE].integer : row_bytes;
    uint64_t sum = 0;
    for (int64_t row = 0; row < rows; row++)
        sum += hash_of((const char *)arguments[SRC].address + row * stride, row_bytes, (uint64_t)row);
    const void *const per_output[] = {options->scaling.scales, options->scaling.zero_points};
    for (int i = 0; size == 1 && i < KERNI_COUNT(per_output); i++)
        if (per_output[i])
            sum += hash_of(per_output[i], 4 * arguments[OUTPUTS].integer, (uint64_t)(rows + i));
    return sum;
}

void kerni_take_glimpse(kerni_call *call)
{
    enum { TYPE, X, N, MIN, MAX }; /* the arguments of kern_min_max() after the context */
    if (call->signature->glimpse == KERNI_GLIMPSE_RANGE) {
        call->glimpse.min = *(const float *)call->arguments[MIN].address;
        call->glimpse.max = *(const float *)call->arguments[MAX].address;
    } else if (call->signature->glimpse == KERNI_GLIMPSE_WEIGHTS) {
        call->glimpse.fingerprint = fingerprint(call->arguments);
    }
}
