/* Searching and changing a map of slots. A map seldom fits the cache, so each loop finds where a chunk of
 * searches starts, and asks for those lines some ids ahead. */
#include "cpu/sparse/id_kernels.h"
#include "cpu/vec/vec.h"
#include "formulas/slots.h"

enum { CHUNK = 256, AHEAD = 16, SLOTS_AT_ONCE = 16 };

int64_t VEC_KERNEL(first_bad_bucket)(const kerni_slots_job *job)
{
    const kerni_slots_job own = *job;
    int64_t good = 0;
#pragma omp simd reduction(+ : good)
    for (int64_t i = 0; i < own.batch.count; i++)
        good += kerni_has_good_bucket(&own, i);
    for (int64_t i = 0; good < own.batch.count; i++)
        if (!kerni_has_good_bucket(&own, i))
            return i;
    return -1;
}

/* ---- Searching ---- */

/* The first of `n` slots from `first` on that holds the id, or KERNI_NO_SLOT. */
KERNI_INLINE int64_t scan(const int64_t *ids, int64_t first, int64_t n, int64_t id)
{
    int64_t slot = first;
    for (; slot + SLOTS_AT_ONCE <= first + n; slot += SLOTS_AT_ONCE) {
        int64_t matches = 0;
#pragma omp simd reduction(| : matches)
        for (int64_t k = 0; k < SLOTS_AT_ONCE; k++)
            matches |= (int64_t)(ids[slot + k] == id) << k;
        if (matches)
            return slot + __builtin_ctzll((uint64_t)matches);
    }
    for (; slot < first + n; slot++)
        if (ids[slot] == id)
            return slot;
    return KERNI_NO_SLOT;
}

KERNI_INLINE int64_t find(const kerni_slots_job *job, int64_t i, int64_t home)
{
    const int64_t id = job->batch.ids[i];
    if (job->map.ids[home] == id)
        return home;
    const kerni_search s = kerni_search_from(&job->map, &job->batch, i, home);
    const int64_t slot = scan(job->map.ids, home, s.ahead, id);
    return slot != KERNI_NO_SLOT ? slot : scan(job->map.ids, s.start, s.wrapped, id);
}

/* Up to CHUNK ids of the batch. */
typedef struct id_chunk {
    int64_t n, positions[CHUNK], homes[CHUNK + AHEAD];
} id_chunk;

KERNI_INLINE void prefetch_search(const kerni_slots_job *job, int64_t home)
{
    vec_prefetch_near(job->map.ids, 8 * home);
}

static void find_homes(const kerni_slots_job *shared, id_chunk *chunk)
{
    const kerni_slots_job job = *shared; /* a copy that no store can alias */
    const int64_t n = chunk->n;
    uint64_t hashes[CHUNK];
    for (int64_t k = 0; k < n; k++)
        hashes[k] = (uint64_t)job.batch.ids[chunk->positions[k]];
    VECTORIZE
    for (int64_t k = 0; k < n; k++)
        hashes[k] = kerni_hash_id((int64_t)hashes[k]);
    for (int64_t k = 0; k < n; k++) {
        chunk->homes[k] = kerni_home_slot(&job.map, &job.batch, chunk->positions[k], hashes[k]);
        prefetch_search(&job, chunk->homes[k]);
    }
    memset(chunk->homes + n, 0, AHEAD * sizeof *chunk->homes);
}

static void find_chunk(const kerni_slots_job *shared, id_chunk *chunk, bool is_final)
{
    const kerni_slots_job job = *shared;
    find_homes(shared, chunk);
    for (int64_t k = 0, n = chunk->n; k < n; k++) {
        const int64_t i = chunk->positions[k], slot = find(&job, i, chunk->homes[k]);
        job.slots[i] = slot == KERNI_NO_SLOT && is_final ? kerni_missing_slot(&job.map, &job.batch, i) : slot;
    }
}

void VEC_KERNEL(find_slots)(const kerni_slots_job *job, kerni_span positions, bool is_final)
{
    id_chunk chunk;
    for (int64_t begin = positions.begin; begin < positions.end; begin += CHUNK) {
        chunk.n = kerni_min(CHUNK, positions.end - begin);
        VECTORIZE
        for (int64_t k = 0; k < chunk.n; k++)
            chunk.positions[k] = begin + k;
        find_chunk(job, &chunk, is_final);
    }
}

/* ---- Inserting ---- */

KERNI_INLINE void raise_score(const kerni_slots_job *job, int64_t i, int64_t slot)
{
    job->map.scores[slot] = (int32_t)kerni_max(job->map.scores[slot], job->batch.scores[i]);
}

static void raise_scores(const kerni_slots_job *shared)
{
    const kerni_slots_job job = *shared;
    for (int64_t i = 0; i < job.batch.count; i++) {
        vec_prefetch_near(job.map.scores, 4 * job.slots[kerni_min(i + 2 * AHEAD, job.batch.count - 1)]);
        if (job.slots[i] != KERNI_NO_SLOT && job.batch.ids[i] != KERNI_FREE_SLOT)
            raise_score(&job, i, job.slots[i]);
    }
}

typedef struct changes {
    bool has_inserted, has_evicted;
} changes;

static void insert_chunk(const kerni_slots_job *shared, id_chunk *chunk, changes *made)
{
    const kerni_slots_job job = *shared;
    find_homes(shared, chunk);
    for (int64_t k = 0; k < chunk->n; k++) {
        if (job.map.scores)
            vec_prefetch_near(job.map.scores, 4 * chunk->homes[k + AHEAD]);
        const int64_t i = chunk->positions[k], id = job.batch.ids[i];
        const kerni_search s = kerni_search_from(&job.map, &job.batch, i, chunk->homes[k]);
        const int64_t slot = kerni_choose_slot(&job.map, &job.batch, i, &s);
        if (slot == KERNI_NO_SLOT)
            continue;
        const bool evicts = job.map.ids[slot] != id && job.map.ids[slot] != KERNI_FREE_SLOT;
        job.map.ids[slot] = id;
        if (job.map.scores)
            raise_score(&job, i, slot);
        if (job.evicted && evicts)
            job.evicted[i] = slot;
        made->has_inserted = true;
        made->has_evicted |= evicts;
    }
}

static changes insert_missing(const kerni_slots_job *job)
{
    changes made = {0};
    id_chunk chunk;
    for (int64_t i = 0; i < job->batch.count;) {
        int64_t n = 0;
        for (; i < job->batch.count && n < CHUNK; i++) {
            chunk.positions[n] = i;
            n += (job->slots[i] == KERNI_NO_SLOT) & kerni_may_insert(&job->batch, i);
        }
        chunk.n = n;
        insert_chunk(job, &chunk, &made);
    }
    return made;
}

/* Searches again for the ids that had no slot, or may have lost it. The id -1 has only found a free slot. */
static void find_again(const kerni_slots_job *job, bool has_evicted)
{
    id_chunk chunk = {0};
    for (int64_t i = 0; i < job->batch.count;) {
        int64_t n = 0;
        for (; i < job->batch.count && n < CHUNK; i++) {
            const int64_t slot = job->slots[i], id = job->batch.ids[i];
            const bool is_doubtful = has_evicted || id == KERNI_FREE_SLOT;
            chunk.positions[n] = i;
            n += (slot == KERNI_NO_SLOT) | (is_doubtful && job->map.ids[kerni_max(slot, 0)] != id);
        }
        chunk.n = n;
        find_chunk(job, &chunk, true);
    }
}

void VEC_KERNEL(insert_ids)(const kerni_slots_job *job)
{
    if (job->evicted)
        memset(job->evicted, 0xff, (size_t)job->batch.count * sizeof *job->evicted);
    if (job->map.scores)
        raise_scores(job);
    const changes made = insert_missing(job);
    if (made.has_inserted) {
        find_again(job, made.has_evicted);
        return;
    }
    for (int64_t i = 0; i < job->batch.count; i++)
        if (job->slots[i] == KERNI_NO_SLOT)
            job->slots[i] = kerni_missing_slot(&job->map, &job->batch, i);
}
