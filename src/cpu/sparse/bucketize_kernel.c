/* The two passes of a bucketize. Each runs straight through a feature's indices, in chunks: a loop for each
 * segment would end in a mispredicted branch, which costs as much as several indices.
 *
 * A counter in memory takes several cycles to reach its next use. So up to PACKED_RANKS ranks are counted in
 * a register instead, with a byte for each. */
#include "cpu/sparse/kernels.h"
#include "cpu/vec/vec.h"
#include "formulas/bucketize.h"

enum { PACKED_RANKS = 8, CHUNK = 252 }; /* a byte can count a chunk's indices */

KERNI_INLINE uint64_t packed_one(int64_t rank) { return UINT64_C(1) << 8 * rank; }
KERNI_INLINE int64_t packed_count(uint64_t counts, int64_t rank) { return (uint8_t)(counts >> 8 * rank); }

/* ---- Routing ---- */

/* kerni_route_of() for one feature, with a shortcut for the usual index: one that is in a block and below
 * 2^31. A 64-bit product then gives its rank, after Granlund and Montgomery. */
typedef struct router {
    uint64_t usual_end, multiplier;
    int64_t shift, ranks;
    kerni_divisor block;
} router;

/* A feature that is not plain has each chunk routed beforehand. The loops then get the ranks in place of the
 * indices, and a block size of 1 leaves those as they are. So one set of loops serves all options. */
typedef struct routed_chunk {
    bool is_used;
    kerni_routing routing;
    int64_t ranks[CHUNK], indices[CHUNK]; /* of the indices' type */
} routed_chunk;

KERNI_INLINE bool is_plain(const kerni_bucketize_job *job, int64_t feature)
{
    const kern_bucketize_options *o = &job->options;
    const int64_t block_size = job->block_sizes[feature];
    return block_size >= 1 && block_size <= INT64_C(1) << 46 && !o->boundaries &&
           !(o->block_counts && o->block_counts[feature] != job->ranks) &&
           !(o->keeps_indices && o->keeps_indices[feature]);
}

KERNI_NOINLINE void plan_routing(const kerni_bucketize_job *job, int64_t feature, routed_chunk *routed)
{
    routed->routing = kerni_routing_of(&job->options, job->ranks, feature, job->block_sizes[feature]);
}

/* Here and in chunk_at(), `routed` may be NULL if the feature is known to be plain. */
KERNI_INLINE router router_of(kern_dtype type, const kerni_bucketize_job *job, int64_t feature,
                              routed_chunk *routed)
{
    if (routed)
        routed->is_used = !is_plain(job, feature);
    if (routed && routed->is_used) {
        plan_routing(job, feature, routed);
        return (router){.usual_end = UINT64_MAX, .multiplier = 1, .ranks = job->ranks, .block.value = 1};
    }
    const int64_t size = job->block_sizes[feature], most = INT64_C(1) << 31, rows = size * job->ranks;
    /* If the shortcut takes all indices that are in a block, nothing else divides by it. */
    const kerni_divisor block = rows > most ? kerni_divisor_of(size) : (kerni_divisor){.value = size};
    const int64_t divisor = kerni_min(block.value, most), shift = 31 + kerni_bit_width(divisor - 1);
    /* In a larger table of I64 indices, the test for the shortcut would often be mispredicted. */
    return (router){.usual_end = type == KERN_I64 && rows > most ? 0 : kerni_min(rows, most),
                    .multiplier = kerni_divide_up(INT64_C(1) << shift, divisor),
                    .shift = shift,
                    .ranks = job->ranks,
                    .block = block};
}

/* Even ranks without a block size, which raw ids have, get a loop in which that is a constant. */
KERNI_INLINE void route_as(kern_dtype type, bool only_deals, const void *indices, int64_t n,
                           routed_chunk *routed)
{
    kerni_routing routing = routed->routing;
    if (only_deals) {
        routing.boundaries = NULL;
        routing.has_block_size = false;
    }
    for (int64_t i = 0; i < n; i++) {
        const kerni_route route = kerni_route_by(type, &routing, kerni_index_at(type, indices, i));
        kerni_set_index(type, routed->ranks, i, route.rank);
        kerni_set_index(type, routed->indices, i, route.index);
    }
}

KERNI_NOINLINE void route_chunk(kern_dtype type, const void *indices, int64_t n, routed_chunk *routed)
{
    if (type == KERN_I32)
        route_as(KERN_I32, false, indices, n, routed);
    else if (routed->routing.boundaries || routed->routing.has_block_size)
        route_as(KERN_I64, false, indices, n, routed);
    else
        route_as(KERN_I64, true, indices, n, routed);
}

/* What route_of() takes for the `n` indices from `begin` on. */
KERNI_INLINE const void *chunk_at(kern_dtype type, const kerni_bucketize_job *job, int64_t begin, int64_t n,
                                  routed_chunk *routed)
{
    if (n == 0)
        return NULL;
    const char *indices = (const char *)job->src.array.values + begin * kerni_dtype_size(type);
    if (!routed || !routed->is_used)
        return indices;
    route_chunk(type, indices, n, routed);
    return routed->ranks;
}

KERNI_INLINE kerni_route route_of(kern_dtype type, const router *r, const void *chunk, int64_t i)
{
    const int64_t index = kerni_index_at(type, chunk, i);
    if (__builtin_expect((uint64_t)index >= r->usual_end, 0))
        return kerni_route_of(type, &r->block, r->ranks, index);
    const int64_t rank = (int64_t)((uint64_t)index * r->multiplier >> r->shift);
    return (kerni_route){.rank = rank, .index = index - rank * r->block.value};
}

/* ---- Features ---- */

KERNI_INLINE int64_t first_segment(const kerni_bucketize_share *share, int64_t feature)
{
    return share->feature_starts ? share->feature_starts[feature] : feature * share->job->src.array.batch;
}

KERNI_INLINE int64_t feature_of(const kerni_bucketize_share *share, int64_t segment)
{
    if (!share->feature_starts)
        return segment / share->job->src.array.batch;
    int64_t feature = 0;
    for (int64_t left = share->job->options.feature_count; left > 1; left -= left / 2)
        feature += share->feature_starts[feature + left / 2] <= segment ? left / 2 : 0;
    return feature;
}

/* Those of the `segments` that belong to `feature`. */
KERNI_INLINE kerni_span of_feature(const kerni_bucketize_share *share, kerni_span segments, int64_t feature)
{
    return (kerni_span){kerni_max(segments.begin, first_segment(share, feature)),
                        kerni_min(segments.end, first_segment(share, feature + 1))};
}

/* ---- Finding each index's segment ---- */

/* Has a mark for each index of a chunk. An index's segment is the greatest mark so far, so marks that earlier
 * chunks have left need no clearing. */
typedef struct segment_marks {
    int64_t at[CHUNK];
} segment_marks;

KERNI_INLINE void clear_marks(segment_marks *marks, const kerni_bucketize_share *share)
{
    const int64_t indices = share->offsets[share->segments.end] - share->offsets[share->segments.begin];
    memset(marks->at, 0, (size_t)kerni_min(indices, CHUNK) * sizeof *marks->at);
}

/* Marks the first index of each segment, from `next` on, that starts among the `n` indices from `begin`.
 * Returns the segment after those. Some offset must lie at or after the end of those indices. */
KERNI_INLINE int64_t mark_segments(segment_marks *marks, const int64_t *offsets, int64_t next, int64_t begin,
                                   int64_t n)
{
    for (; offsets[next] < begin + n; next++)
        marks->at[offsets[next] - begin] = next;
    return next;
}

/* ---- Counting ----
 *
 * A tile is a run of segments, whose counts for every rank are found in L1 and then written rank by rank. */

/* The counts of a tile's segments, with four ranks in each word. */
typedef struct packed_tile {
    uint32_t words[PACKED_RANKS / 4][KERNI_MOST_TILE_SEGMENTS];
} packed_tile;

/* Whether a byte can hold each count of the tile. */
static bool has_short_segments(const int64_t *offsets, kerni_span tile)
{
    int64_t bits = 0;
#pragma omp simd reduction(| : bits)
    for (int64_t s = tile.begin; s < tile.end; s++)
        bits |= offsets[s + 1] - offsets[s];
    return bits <= UINT8_MAX;
}

/* Counts the indices of a feature's segments in the tile. The bytes of the running sum carry into each other,
 * but the carries cancel in the difference between a short segment's two ends. */
KERNI_INLINE void count_packed(kern_dtype type, const kerni_bucketize_share *share, kerni_span tile,
                               int64_t feature, packed_tile *counts)
{
    routed_chunk routed;
    const router r = router_of(type, share->job, feature, &routed);
    const kerni_span segments = of_feature(share, tile, feature);
    const int64_t *offsets = share->offsets, end = offsets[segments.end];
    uint64_t sum = 0, at_start = 0, sums[CHUNK + 1];
    for (int64_t s = segments.begin, begin = offsets[s]; s < segments.end; begin += CHUNK) {
        const int64_t n = kerni_min(CHUNK, end - begin);
        const void *chunk = chunk_at(type, share->job, begin, n, &routed);
        sums[0] = sum;
#pragma GCC unroll 2
        for (int64_t i = 0; i < n; i++) {
            sum += packed_one(route_of(type, &r, chunk, i).rank);
            sums[i + 1] = sum;
        }
        for (; s < segments.end && offsets[s + 1] - begin <= n; s++) {
            const uint64_t at_end = sums[offsets[s + 1] - begin];
            counts->words[0][s - tile.begin] = (uint32_t)(at_end - at_start);
            counts->words[1][s - tile.begin] = (uint32_t)((at_end - at_start) >> 32);
            at_start = at_end;
        }
    }
}

/* count_packed() for any ranks and lengths, into the share's tile. Its counts have the type of the output's
 * bounds, which is known to hold their total. */
KERNI_INLINE void count_in_memory(kern_dtype type, kern_dtype count_type, const kerni_bucketize_share *share,
                                  kerni_span tile, int64_t feature, segment_marks *marks)
{
    routed_chunk routed;
    const router r = router_of(type, share->job, feature, &routed);
    const kerni_span segments = of_feature(share, tile, feature);
    const int64_t *offsets = share->offsets, end = offsets[segments.end];
    const int log_segments = kerni_bit_width(share->tile_segments) - 1;
    char *counts = share->tile;
    for (int64_t segment = segments.begin, next = segment, begin = offsets[next]; begin < end;
         begin += CHUNK) {
        const int64_t n = kerni_min(CHUNK, end - begin);
        const void *chunk = chunk_at(type, share->job, begin, n, &routed);
        next = mark_segments(marks, offsets, next, begin, n);
#pragma GCC unroll 2
        for (int64_t i = 0; i < n; i++) {
            segment = kerni_max(segment, marks->at[i]);
            const int64_t cell = (route_of(type, &r, chunk, i).rank << log_segments) + segment - tile.begin;
            if (count_type == KERN_I32)
                ((int32_t *)counts)[cell]++;
            else
                ((int64_t *)counts)[cell]++;
        }
    }
}

/* Count `i` of a rank: a field of a packed word, or else a whole element of `type`. */
KERNI_INLINE int64_t count_at(kern_dtype type, bool is_packed, const void *counts, int64_t rank, int64_t i)
{
    return is_packed ? ((const uint32_t *)counts)[i] >> (unsigned)rank % 4 * 8 & UINT8_MAX
                     : kerni_index_at(type, counts, i);
}

/* Turns a tile's counts into the output's bounds, and adds them to the cursors. The counts are in `packed` if
 * `is_packed`, and otherwise in the share's tile. */
KERNI_INLINE void write_tile(kern_dtype type, bool is_packed, kerni_bucketize_share share, kerni_span tile,
                             const packed_tile *packed)
{
    const int64_t size = kerni_dtype_size(type), n = tile.end - tile.begin, ranks = share.job->ranks;
    const int64_t rank_bytes = kerni_segment_count(&share.job->src.array) * size;
    const bool writes_lengths = share.job->dst.form == KERN_BOUNDS_LENGTHS;
    char *const bounds = (char *)share.job->dst.bounds + tile.begin * size;
    for (int64_t rank = 0; rank < ranks; rank++) {
        const void *counts = is_packed ? (const char *)packed->words[rank / 4]
                                       : share.tile + rank * share.tile_segments * size;
        char *to = bounds + rank * rank_bytes;
        int64_t total = share.cursors[rank];
        if (writes_lengths && type == KERN_I32) {
            int32_t sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int64_t i = 0; i < n; i++) {
                const int32_t count = (int32_t)count_at(type, is_packed, counts, rank, i);
                kerni_set_index(type, to, i, count);
                sum += count;
            }
            total += sum;
        } else {
#pragma GCC unroll 2
            for (int64_t i = 0; i < n; i++) {
                const int64_t count = count_at(type, is_packed, counts, rank, i);
                kerni_set_index(type, to, i, writes_lengths ? count : total);
                total += count;
            }
        }
        share.cursors[rank] = total;
    }
}

KERNI_INLINE void count_share(kern_dtype type, kern_dtype count_type, const kerni_bucketize_share *share)
{
    const int64_t ranks = share->job->ranks;
    segment_marks marks;
    clear_marks(&marks, share);
    memset(share->cursors, 0, (size_t)ranks * sizeof *share->cursors);
    for (int64_t first = share->segments.begin; first < share->segments.end; first += share->tile_segments) {
        const kerni_span tile = {first, kerni_min(first + share->tile_segments, share->segments.end)};
        if (ranks <= PACKED_RANKS && has_short_segments(share->offsets, tile)) {
            packed_tile packed;
            for (int64_t feature = feature_of(share, first); first_segment(share, feature) < tile.end;
                 feature++)
                count_packed(type, share, tile, feature, &packed);
            write_tile(count_type, true, *share, tile, &packed);
        } else {
            memset(share->tile, 0, (size_t)(ranks * share->tile_segments * kerni_dtype_size(count_type)));
            for (int64_t feature = feature_of(share, first); first_segment(share, feature) < tile.end;
                 feature++)
                count_in_memory(type, count_type, share, tile, feature, &marks);
            write_tile(count_type, false, *share, tile, NULL);
        }
    }
}

void VEC_KERNEL(bucketize_count)(const kerni_bucketize_share *share)
{
    const bool has_i32_indices = share->job->src.array.type == KERN_I32;
    if (share->job->dst.bounds_type == KERN_I32)
        has_i32_indices ? count_share(KERN_I32, KERN_I32, share) : count_share(KERN_I64, KERN_I32, share);
    else
        has_i32_indices ? count_share(KERN_I32, KERN_I64, share) : count_share(KERN_I64, KERN_I64, share);
}

/* ---- Moving ---- */

/* The hardware's prefetcher cannot follow as many streams as there are ranks. */
KERNI_INLINE void prefetch_output(const void *array, int64_t size, int64_t place)
{
    vec_prefetch_near(array, place * size + 2 * KERNI_LINE);
}

/* Moves a chunk's `n` indices, and notes where each went unless `places` is NULL. */
KERNI_INLINE void move_chunk(kern_dtype type, bool is_packed, const router *r, const void *chunk, int64_t n,
                             void *values, int64_t *cursors, int64_t *places)
{
    uint64_t counts = 0;
#pragma GCC unroll 2
    for (int64_t i = 0; i < n; i++) {
        const kerni_route route = route_of(type, r, chunk, i);
        const int64_t place =
            is_packed ? cursors[route.rank] + packed_count(counts, route.rank) : cursors[route.rank]++;
        counts += is_packed ? packed_one(route.rank) : 0;
        prefetch_output(values, kerni_dtype_size(type), place);
        kerni_set_index(type, values, place, route.index);
        if (places)
            places[i] = place;
    }
    for (int64_t rank = 0; is_packed && rank < r->ranks; rank++)
        cursors[rank] += packed_count(counts, rank);
}

/* Moves the payloads of the `n` indices from `begin` on. */
KERNI_NOINLINE void move_payloads(const kern_bucketize_options *options, int64_t begin, int64_t n,
                                  const int64_t *places)
{
    const int64_t bytes = options->payload_bytes;
    const char *from = (const char *)options->src_payload + begin * bytes;
    char *to = options->dst_payload;
    for (int64_t i = 0; i < n; i++)
        memcpy(to + places[i] * bytes, from + i * bytes, (size_t)bytes);
}

/* Moves the share's indices of one feature. `has_extras` says whether there is more to do than the plain
 * move. Each extra has its own loop over a chunk. */
KERNI_INLINE void move_feature(kern_dtype type, bool has_extras, const kerni_bucketize_share *share,
                               int64_t feature, segment_marks *marks)
{
    const kerni_bucketize_job *job = share->job;
    routed_chunk room, *routed = has_extras ? &room : NULL;
    const router r = router_of(type, job, feature, routed);
    const kerni_span segments = of_feature(share, share->segments, feature);
    const int64_t *offsets = share->offsets, end = offsets[segments.end];
    const float *src_weights = job->src.array.weights;
    float *weights = job->dst.weights;
    void *destinations = job->options.destinations, *positions = job->options.positions,
         *owners = job->options.owners;
    for (int64_t segment = segments.begin, next = segment, begin = offsets[next]; begin < end;
         begin += CHUNK) {
        const int64_t n = kerni_min(CHUNK, end - begin);
        const void *chunk = chunk_at(type, job, begin, n, routed);
        int64_t places[CHUNK];
        if (r.ranks <= PACKED_RANKS && n > PACKED_RANKS)
            move_chunk(type, true, &r, chunk, n, job->dst.values, share->cursors, has_extras ? places : NULL);
        else
            move_chunk(type, false, &r, chunk, n, job->dst.values, share->cursors,
                       has_extras ? places : NULL);
        for (int64_t i = 0; has_extras && routed->is_used && i < n; i++)
            kerni_set_index(type, job->dst.values, places[i], kerni_index_at(type, routed->indices, i));
        for (int64_t i = 0; has_extras && owners && i < n; i++)
            kerni_set_index(type, owners, begin + i, route_of(type, &r, chunk, i).rank);
        if (has_extras && job->options.payload_bytes > 0)
            move_payloads(&job->options, begin, n, places);
        if (has_extras && destinations) {
            VECTORIZE
            for (int64_t i = 0; i < n; i++)
                kerni_set_index(type, destinations, begin + i, places[i]);
        }
        for (int64_t i = 0; has_extras && weights && i < n; i++) {
            prefetch_output(weights, sizeof *weights, places[i]);
            weights[places[i]] = src_weights ? src_weights[begin + i] : 1;
        }
        if (has_extras && positions) {
            next = mark_segments(marks, offsets, next, begin, n);
            for (int64_t i = 0; i < n; i++) {
                segment = kerni_max(segment, marks->at[i]);
                prefetch_output(positions, kerni_dtype_size(type), places[i]);
                kerni_set_index(type, positions, places[i], begin + i - offsets[segment]);
            }
        }
    }
}

/* The share must have segments. */
KERNI_INLINE void move_share(kern_dtype type, const kerni_bucketize_share *share)
{
    const kerni_bucketize_job *job = share->job;
    const kern_bucketize_options *o = &job->options;
    const bool has_extras =
        job->dst.weights || o->destinations || o->positions || o->owners || o->payload_bytes > 0;
    segment_marks marks;
    if (o->positions)
        clear_marks(&marks, share);
    for (int64_t feature = feature_of(share, share->segments.begin);
         first_segment(share, feature) < share->segments.end; feature++) {
        if (has_extras || !is_plain(job, feature))
            move_feature(type, true, share, feature, &marks);
        else
            move_feature(type, false, share, feature, &marks);
    }
}

/* Adds each rank's first place to the starts that the first pass wrote. */
KERNI_INLINE void correct_starts(kern_dtype type, const kerni_bucketize_share *share)
{
    const int64_t segments = kerni_segment_count(&share->job->src.array);
    void *starts = share->job->dst.bounds;
    for (int64_t rank = 0; rank < share->job->ranks; rank++) {
        const int64_t place = share->cursors[rank], end = rank * segments + share->segments.end;
        VECTORIZE
        for (int64_t i = rank * segments + share->segments.begin; i < end; i++)
            kerni_set_index(type, starts, i, kerni_index_at(type, starts, i) + place);
    }
}

void VEC_KERNEL(bucketize_move)(const kerni_bucketize_share *share)
{
    const kern_jagged *dst = &share->job->dst;
    if (share->segments.begin == share->segments.end)
        return;
    if (dst->form != KERN_BOUNDS_LENGTHS)
        dst->bounds_type == KERN_I32 ? correct_starts(KERN_I32, share) : correct_starts(KERN_I64, share);
    dst->type == KERN_I32 ? move_share(KERN_I32, share) : move_share(KERN_I64, share);
}
