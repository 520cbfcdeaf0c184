#include "cpu/linear/cold_weights.h"

#include "cpu/features.h"

/* Smaller weights end before a prefetch could help. */
enum { LEAST_BYTES = 64 << 10, SLOT_BITS = 6 };

/* Weights are known by their address, since a program may open a new handle for each product. Two that share
 * a slot both seem cold. */
typedef struct reading_history {
    uint64_t total; /* the bytes that the thread has read */
    struct last_reading {
        const char *data;
        uint64_t total; /* before that reading */
    } slots[1 << SLOT_BITS];
} reading_history;

bool kerni_weights_are_cold(const kern_weights *w)
{
    static _Thread_local reading_history history;
    if (w->bytes < LEAST_BYTES)
        return false;
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    struct last_reading *last = &history.slots[(uintptr_t)w->data * golden_ratio >> (64 - SLOT_BITS)];
    const bool is_cold =
        last->data != w->data || kerni_exceeds_cache(2 * (int64_t)(history.total - last->total));
    *last = (struct last_reading){.data = w->data, .total = history.total};
    history.total += (uint64_t)w->bytes;
    return is_cold;
}
