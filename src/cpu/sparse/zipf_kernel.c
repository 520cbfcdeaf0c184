/* Draws Zipf values by rejection sampling, in vectors: one attempt at every value of a block, and then
 * further attempts at the rejected values, packed together. */
#include "cpu/sparse/kernels.h"
#include "cpu/vec/vec.h"

/* An attempt is one long chain of dependent operations, so several should be interleaved. gcc unrolls a loop
 * until its narrowest type fills a vector, so `is_rejected` has 16 bits to get four chains. */
enum { BLOCK = 512, GROUP = VEC_BYTES / 2 };

void VEC_KERNEL(zipf)(const kerni_zipf_job *job, kerni_span values)
{
    const kerni_zipf_job own = *job;
    for (int64_t first = values.begin; first < values.end; first += BLOCK) {
        const int count = (int)kerni_min(BLOCK, values.end - first);
        uint64_t keys[BLOCK];
        int64_t tried[BLOCK], found[BLOCK];
        int places[BLOCK];
        int16_t is_rejected[BLOCK];
        VECTORIZE
        for (int i = 0; i < (count + GROUP - 1) / GROUP * GROUP; i++) {
            keys[i] = kerni_zipf_key(&own, first + i);
            places[i] = i;
        }
        for (int left = count, attempt = 0; left > 0; attempt++) {
            for (int group = 0; group < left; group += GROUP) {
                VECTORIZE
                for (int i = 0; i < GROUP; i++) {
                    tried[group + i] = kerni_zipf_attempt(&own.law, keys[group + i], (uint64_t)attempt);
                    is_rejected[group + i] = (int16_t)((uint64_t)tried[group + i] >> 63);
                }
            }
            int rejected = 0;
            for (int i = 0; i < left; i++) {
                found[places[i]] = tried[i];
                keys[rejected] = keys[i];
                places[rejected] = places[i];
                rejected += is_rejected[i];
            }
            left = rejected;
        }
        for (int i = 0; i < count; i++)
            kerni_set_index(own.type, own.dst, first + i, kerni_zipf_output(&own, found[i]));
    }
}
