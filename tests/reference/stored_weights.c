#include "stored_weights.h"

#include <string.h>

void ref_put_number(unsigned char *at, int bytes, uint64_t number)
{
    for (int i = 0; i < bytes; i++)
        at[i] = (unsigned char)(number >> 8 * i);
}

static uint64_t get_word(const unsigned char *at)
{
    uint64_t word = 0;
    for (int i = 0; i < 8; i++)
        word |= (uint64_t)at[i] << 8 * i;
    return word;
}

static const uint64_t primes[] = {11400714785074694791U, 14029467366897019727U, 1609587929392839161U,
                                  9650029242287828579U};

static uint64_t rotated(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }
static uint64_t mixed(uint64_t state, uint64_t word)
{
    return rotated(state + word * primes[1], 31) * primes[0];
}

/* XXH64 of at least four whole words. */
static uint64_t hash_words(const unsigned char *data, int64_t words)
{
    static const int rotations[] = {1, 7, 12, 18};
    uint64_t states[] = {primes[0] + primes[1], primes[1], 0, 0 - primes[0]}, hash = 0;
    for (int64_t i = 0; i < words / 4 * 4; i++)
        states[i % 4] = mixed(states[i % 4], get_word(data + 8 * i));
    for (int i = 0; i < 4; i++)
        hash += rotated(states[i], rotations[i]);
    for (int i = 0; i < 4; i++)
        hash = (hash ^ mixed(0, states[i])) * primes[0] + primes[3];
    hash += 8 * (uint64_t)words;
    for (int64_t i = words / 4 * 4; i < words; i++)
        hash = rotated(hash ^ mixed(0, get_word(data + 8 * i)), 27) * primes[0] + primes[3];
    hash = (hash ^ hash >> 33) * primes[1];
    hash = (hash ^ hash >> 29) * primes[2];
    return hash ^ hash >> 32;
}

void ref_sign_weights(unsigned char *form, int64_t bytes)
{
    ref_put_number(form + REF_AT_CHECKSUM, 8,
                   hash_words(form + REF_AT_VERSION, (bytes - REF_AT_VERSION) / 8));
}

static int64_t units_in(int64_t n, int64_t unit) { return (n + unit - 1) / unit; }

int64_t ref_store_weights(const ref_layer *l, unsigned char *form)
{
    const kern_scaling *s = &l->options.scaling;
    const bool has_codes = ref_size(l->type) == 1;
    const kern_dtype type = has_codes ? KERN_I8 : l->options.packed_type ? l->options.packed_type : l->type;
    const bool is_narrow = has_codes && l->outputs <= 8 && l->outputs * (l->inputs / 64 + 5) < l->inputs / 4;
    const int64_t size = ref_size(type), width = is_narrow ? 1 : 16, depth = has_codes ? 4 : 1,
                  strip_bytes = 64 * (units_in(units_in(l->inputs, depth) * depth * width * size, 64) | 1),
                  array_bytes = has_codes ? 64 * units_in(l->outputs, 16) : 0,
                  strips_at = REF_HEADER_BYTES + 3 * array_bytes,
                  bytes = strips_at + units_in(l->outputs, width) * strip_bytes;
    if (!form)
        return bytes;
    memset(form, 0, (size_t)bytes);
    const int shift = l->type == KERN_U8 ? 128 : 0;
    bool has_zero_points = false;
    for (int64_t j = 0; j < l->outputs; j++) {
        const int32_t zero_point = (s->zero_points ? s->zero_points[j] : s->zero_point) - shift;
        double sum = 0;
        for (int64_t k = 0; k < l->inputs; k++) {
            const int64_t from =
                l->options.layout == KERN_LAYOUT_ROW_PER_OUTPUT ? j * l->stride + k : k * l->stride + j;
            const double w = ref_load(l->type, l->weights, from);
            ref_store(type, form + strips_at + j / width * strip_bytes,
                      (k / depth * width + j % width) * depth + k % depth, has_codes ? w - shift : w);
            sum += w - shift - zero_point;
        }
        if (has_codes) {
            ref_store(KERN_F32, form + REF_HEADER_BYTES, j, s->scales ? s->scales[j] : s->scale);
            ref_store(KERN_I32, form + REF_HEADER_BYTES + array_bytes, j, zero_point);
            ref_store(KERN_I32, form + REF_HEADER_BYTES + 2 * array_bytes, j, sum);
        }
        has_zero_points |= zero_point != 0;
    }
    for (int i = 0; i < REF_AT_CHECKSUM; i++)
        form[i] = (unsigned char)"KERNWGHT"[i];
    ref_put_number(form + REF_AT_VERSION, 4, 1);
    ref_put_number(form + REF_AT_FORM, 4, is_narrow ? 3 : has_codes ? 2 : 1);
    ref_put_number(form + REF_AT_BYTES, 8, (uint64_t)bytes);
    ref_put_number(form + REF_AT_OUTPUTS, 8, (uint64_t)l->outputs);
    ref_put_number(form + REF_AT_INPUTS, 8, (uint64_t)l->inputs);
    form[REF_AT_TYPE] = (unsigned char)type;
    form[REF_AT_BITS] = (unsigned char)(8 * size);
    form[REF_AT_SCALE_TYPE] = has_codes ? KERN_F32 : 0;
    form[REF_AT_FLAGS] =
        (unsigned char)((s->scales || s->scale > 0) + 2 * has_zero_points + 4 * !!s->scales + 8 * !!shift);
    ref_sign_weights(form, bytes);
    return bytes;
}
