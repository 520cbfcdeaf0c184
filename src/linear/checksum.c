/* XXH64 needs only 64-bit multiplies, of which it keeps four chains in flight. So plain C runs at about the
 * speed of memory on every CPU, where a CRC would need a kernel for each. */
#include "linear/checksum.h"

static const uint64_t prime_1 = 0x9e3779b185ebca87, prime_2 = 0xc2b2ae3d27d4eb4f,
                      prime_3 = 0x165667b19e3779f9, prime_4 = 0x85ebca77c2b2ae63;

enum { CHAINS = 4, WORD = 8 };

static inline uint64_t rotate_left(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }

static inline uint64_t absorb(uint64_t chain, uint64_t word)
{
    return rotate_left(chain + word * prime_2, 31) * prime_1;
}

static inline uint64_t word_at(const char *p)
{
    uint64_t word;
    memcpy(&word, p, sizeof word);
    return word;
}

uint64_t kerni_checksum(const char *data, int64_t bytes)
{
    uint64_t chains[CHAINS] = {prime_1 + prime_2, prime_2, 0, -prime_1};
    int64_t at = 0;
    for (; at + CHAINS * WORD <= bytes; at += CHAINS * WORD) {
        UNROLL
        for (int64_t i = 0; i < CHAINS; i++)
            chains[i] = absorb(chains[i], word_at(data + at + i * WORD));
    }
    uint64_t hash = rotate_left(chains[0], 1) + rotate_left(chains[1], 7) + rotate_left(chains[2], 12) +
                    rotate_left(chains[3], 18);
    UNROLL
    for (int i = 0; i < CHAINS; i++)
        hash = (hash ^ absorb(0, chains[i])) * prime_1 + prime_4;
    hash += (uint64_t)bytes;
    for (; at < bytes; at += WORD)
        hash = rotate_left(hash ^ absorb(0, word_at(data + at)), 27) * prime_1 + prime_4;
    hash = (hash ^ hash >> 33) * prime_2;
    hash = (hash ^ hash >> 29) * prime_3;
    return hash ^ hash >> 32;
}
