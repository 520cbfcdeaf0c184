/* Routing, unique indices and slots, as docs/sparse.md defines them. */
#include "ids.h"

#include <stdlib.h>
#include <string.h>

/* ---- Bucketizing ---- */

typedef struct route {
    uint64_t rank, index;
} route;

static uint64_t rank_by_boundaries(const int64_t *boundaries, uint64_t ranks, uint64_t i)
{
    uint64_t rank = ranks - 1;
    while ((uint64_t)boundaries[rank] > i)
        rank--;
    return rank;
}

static route route_of(uint64_t i, uint64_t ranks, uint64_t size, uint64_t blocks, const int64_t *boundaries)
{
    if (!boundaries) {
        const uint64_t each = blocks / ranks;
        return size > 0 && i / size < blocks ? (route){i / size / each, i % (size * each)}
                                             : (route){i % blocks / each, i / blocks};
    }
    const uint64_t end = (uint64_t)boundaries[ranks];
    if (size == 0)
        return (route){rank_by_boundaries(boundaries, ranks, i % blocks * (end / blocks)), i / blocks};
    if (i >= end)
        return (route){i % ranks, i / ranks};
    const uint64_t rank = rank_by_boundaries(boundaries, ranks, i);
    return (route){rank, i - (uint64_t)boundaries[rank]};
}

static route route_of_index(kern_dtype type, int64_t index, int64_t feature, int64_t ranks,
                            const int64_t *block_sizes, const kern_bucketize_options *o)
{
    const bool keeps = o->keeps_indices && o->keeps_indices[feature];
    if (index == -1 && !keeps && block_sizes[feature] > 0)
        return (route){0, UINT64_MAX};
    const route r = route_of(type == KERN_I32 ? (uint32_t)index : (uint64_t)index, (uint64_t)ranks,
                             (uint64_t)block_sizes[feature],
                             (uint64_t)(o->block_counts ? o->block_counts[feature] : ranks),
                             o->boundaries ? o->boundaries + feature * (ranks + 1) : NULL);
    return (route){r.rank, keeps ? (uint64_t)index : r.index};
}

static int64_t feature_of(const kern_jagged *src, const kern_bucketize_options *o, int64_t segment)
{
    if (!o->feature_batches)
        return segment / src->batch;
    int64_t feature = 0;
    for (; segment >= o->feature_batches[feature]; feature++)
        segment -= o->feature_batches[feature];
    return feature;
}

static void store_if_wanted(kern_dtype type, void *array, int64_t i, int64_t value)
{
    if (array)
        ref_store_integer(type, array, i, value);
}

void ref_bucketize_with(const kern_jagged *src, int64_t ranks, const int64_t *block_sizes,
                        const kern_jagged *dst, const kern_bucketize_options *options)
{
    const kern_bucketize_options o = *options;
    const kern_dtype type = src->type;
    const int64_t segments = ref_segments(src);
    int64_t *offsets = ref_offsets(src), *starts = calloc((size_t)(ranks * segments + 1), sizeof *starts),
            at = 0;
    for (int64_t i = 0; i < src->count; i++) {
        store_if_wanted(type, o.destinations, i, -1);
        store_if_wanted(type, o.owners, i, -1);
    }
    for (int64_t cell = 0; cell < ranks * segments; cell++) {
        const int64_t rank = cell / segments, s = cell % segments, feature = feature_of(src, &o, s);
        for (int64_t i = offsets[s]; i < offsets[s + 1]; i++) {
            const route r =
                route_of_index(type, ref_load_integer(type, src->values, i), feature, ranks, block_sizes, &o);
            if ((int64_t)r.rank != rank)
                continue;
            ref_store_integer(type, dst->values, at, type == KERN_I32 ? (int32_t)r.index : (int64_t)r.index);
            store_if_wanted(type, o.destinations, i, at);
            store_if_wanted(type, o.owners, i, rank);
            store_if_wanted(type, o.positions, at, i - offsets[s]);
            if (dst->weights)
                dst->weights[at] = src->weights ? src->weights[i] : 1;
            if (o.payload_bytes > 0)
                memcpy((char *)o.dst_payload + at * o.payload_bytes,
                       (const char *)o.src_payload + i * o.payload_bytes, (size_t)o.payload_bytes);
            at++;
        }
        starts[cell + 1] = at;
    }
    ref_write_bounds(dst, starts);
    free(starts);
    free(offsets);
}

/* ---- Unique indices ---- */

static int compare_indices(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

/* Appends the distinct ones of the indices in [begin, end) to the `total` values of `dst`, and returns their
 * number. */
static int64_t append_unique(const kern_jagged *src, int64_t begin, int64_t end, const kern_jagged *dst,
                             int64_t total, void *inverse)
{
    int64_t *sorted = malloc((size_t)(end - begin + 1) * sizeof *sorted), count = 0;
    for (int64_t i = begin; i < end; i++)
        sorted[i - begin] = ref_load_integer(src->type, src->values, i);
    qsort(sorted, (size_t)(end - begin), sizeof *sorted, compare_indices);
    for (int64_t i = 0; i < end - begin; i++)
        if (count == 0 || sorted[i] != sorted[count - 1])
            sorted[count++] = sorted[i];
    for (int64_t i = begin; i < end; i++) {
        const int64_t index = ref_load_integer(src->type, src->values, i);
        const int64_t *found = bsearch(&index, sorted, (size_t)count, sizeof *sorted, compare_indices);
        ref_store_integer(src->type, inverse, i, total + (found - sorted));
        ref_store_integer(src->type, dst->values, total + (found - sorted), index);
    }
    free(sorted);
    return count;
}

void ref_jagged_unique(const kern_jagged *src, const kern_jagged *dst, void *inverse,
                       const kern_unique_options *options)
{
    int64_t *offsets = ref_offsets(src), *starts = calloc((size_t)ref_segments(src) + 1, sizeof *starts);
    for (int64_t i = 0; i < src->count; i++)
        ref_store_integer(src->type, inverse, i, -1);
    for (int64_t group = 0, s = 0; s < ref_segments(src); group++) {
        const int64_t segments = (options->group_sizes ? options->group_sizes[group] : 1) * src->batch;
        int64_t left = append_unique(src, offsets[s], offsets[s + segments], dst, starts[s], inverse);
        for (int64_t takers = segments; takers > 0; takers--, s++) {
            starts[s + 1] = starts[s] + (left + takers - 1) / takers;
            left -= starts[s + 1] - starts[s];
        }
    }
    ref_write_bounds(dst, starts);
    if (options->needed)
        *options->needed = starts[ref_segments(src)];
    free(starts);
    free(offsets);
}

/* ---- Slots ---- */

static uint64_t rotated(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }

/* MurmurHash3_x64_128 of one block, whose second word is 0. */
static uint64_t hash_of(int64_t id)
{
    static const uint64_t multipliers[] = {0x87c37b91114253d5, 0x4cf5ad432745937f},
                          addends[] = {0x52dce729, 0x38495ab5};
    const uint64_t words[] = {(uint64_t)id, 0};
    uint64_t h[] = {0, 0};
    for (int k = 0; k < 2; k++) {
        h[k] ^= rotated(words[k] * multipliers[k], 31 + 2 * k) * multipliers[1 - k];
        h[k] = (rotated(h[k], 27 + 4 * k) + h[1 - k]) * 5 + addends[k];
    }
    h[0] = (h[0] ^ sizeof words) + (h[1] ^ sizeof words);
    h[1] = (h[1] ^ sizeof words) + h[0];
    for (int k = 0; k < 2; k++) {
        h[k] = (h[k] ^ h[k] >> 33) * 0xff51afd7ed558ccd;
        h[k] = (h[k] ^ h[k] >> 33) * 0xc4ceb9fe1a85ec53;
        h[k] ^= h[k] >> 33;
    }
    h[0] += h[1];
    return h[0] ^ (h[1] + h[0]);
}

typedef struct bucket {
    int64_t start, open;
} bucket;

static bucket bucket_of(const kern_slot_map *map, const kern_raw_ids *batch, int64_t i)
{
    return batch->bucket_starts
               ? (bucket){batch->bucket_starts[i], batch->bucket_sizes[i] - map->reserved_slots}
               : (bucket){0, map->count - map->reserved_slots};
}

/* The slot that an id tries at a probe, or -1 once its search is over. */
static int64_t slot_at(const kern_slot_map *map, const kern_raw_ids *batch, int64_t i, int64_t probe)
{
    const bucket b = bucket_of(map, batch, i);
    const int64_t place = (int64_t)(hash_of(batch->ids[i]) % (uint64_t)b.open) + probe;
    if (probe == (map->max_probes ? map->max_probes : 128))
        return -1;
    return b.start + place % b.open;
}

static int64_t slot_holding(const kern_slot_map *map, const kern_raw_ids *batch, int64_t i, int64_t id)
{
    for (int64_t probe = 0, slot; (slot = slot_at(map, batch, i, probe)) >= 0; probe++)
        if (map->ids[slot] == id)
            return slot;
    return -1;
}

static int64_t result_of(const kern_slot_map *map, const kern_raw_ids *batch, int64_t i, bool is_admitted)
{
    const int64_t slot = slot_holding(map, batch, i, batch->ids[i]);
    if (slot >= 0 || (map->missing == KERN_MISSING_SKIP && is_admitted))
        return slot;
    const bucket b = bucket_of(map, batch, i);
    return map->reserved_slots
               ? b.start + b.open + (int64_t)(hash_of(batch->ids[i]) % (uint64_t)map->reserved_slots)
               : slot_at(map, batch, i, 0);
}

void ref_slots_find(const kern_slot_map *map, const kern_raw_ids *batch, int64_t *slots)
{
    for (int64_t i = 0; i < batch->count; i++)
        slots[i] = result_of(map, batch, i, true);
}

static int64_t slot_to_take(const kern_slot_map *map, const kern_raw_ids *batch, int64_t i)
{
    int64_t lowest = -1;
    for (int64_t probe = 0, slot; (slot = slot_at(map, batch, i, probe)) >= 0; probe++) {
        const bool has_expired =
            map->scores && map->scores[slot] < batch->threshold && map->scores[slot] < batch->scores[i];
        if (map->ids[slot] == -1 || (has_expired && map->eviction == KERN_EVICT_FIRST))
            return slot;
        if (has_expired && (lowest < 0 || map->scores[slot] < map->scores[lowest]))
            lowest = slot;
    }
    return lowest;
}

static void raise_score(const kern_slot_map *map, const kern_raw_ids *batch, int64_t i, int64_t slot)
{
    if (map->scores && slot >= 0 && map->scores[slot] < batch->scores[i])
        map->scores[slot] = batch->scores[i];
}

void ref_slots_insert(const kern_slot_map *map, const kern_raw_ids *batch, int64_t *slots, int64_t *evicted)
{
    for (int64_t i = 0; i < batch->count; i++) {
        slots[i] = batch->ids[i] == -1 ? -1 : slot_holding(map, batch, i, batch->ids[i]);
        raise_score(map, batch, i, slots[i]);
        evicted[i] = -1;
    }
    for (int64_t i = 0; i < batch->count; i++) {
        if (slots[i] >= 0 || batch->ids[i] == -1 || (batch->admitted && !batch->admitted[i]))
            continue;
        int64_t slot = slot_holding(map, batch, i, batch->ids[i]);
        if (slot < 0 && (slot = slot_to_take(map, batch, i)) >= 0) {
            evicted[i] = map->ids[slot] == -1 ? -1 : slot;
            map->ids[slot] = batch->ids[i];
        }
        raise_score(map, batch, i, slot);
    }
    for (int64_t i = 0; i < batch->count; i++)
        slots[i] = result_of(map, batch, i, !batch->admitted || batch->admitted[i]);
}
