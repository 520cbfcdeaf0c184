/* A stable radix sort from the lowest digit up. A pass is two launches: the first counts each span's digits,
 * and the second moves the words. Each block of the second adds up all the counts for itself, which costs
 * less than a third launch. A batch that one block can hold is sorted in a single launch. */
#include "gpu/embedding/lookup_sort.cuh"

#include "gpu/access.cuh"
#include "gpu/faults.cuh"
#include "gpu/groups.cuh"

namespace kerni
{
namespace
{

/* A block has a thread for each value of a digit. Counts are read four at a time, so a digit has at least
 * four values. */
constexpr int MOST_DIGIT_BITS = 9, LEAST_DIGIT_BITS = 2, THREADS = 1 << MOST_DIGIT_BITS,
              WARPS = THREADS / WARP;

/* A block ranks ROUND words at once. */
constexpr int WORDS_PER_THREAD = 8, ROUND = THREADS * WORDS_PER_THREAD;

struct sort_pass {
    const uint64_t *from;
    uint64_t *to;
    int shift, digit_bits;

    __device__ int digit_of(uint64_t word) const { return (int)(word >> shift) & (digits() - 1); }
    __device__ int digits() const { return 1 << digit_bits; }
};

/* The passes alternate between the two arrays, so that the last pass writes `sorted`. */
__host__ __device__ sort_pass pass_of(const lookup_sort &s, int number)
{
    const bool ends_sorted = (s.passes - number) % 2 == 1;
    return {.from = ends_sorted ? s.spare : s.sorted.words,
            .to = ends_sorted ? s.sorted.words : s.spare,
            .shift = s.sorted.position_bits + number * s.digit_bits,
            .digit_bits = s.digit_bits};
}

struct span {
    int64_t begin, end;
};

DEVICE span own_span(const lookup_sort &s)
{
    return {blockIdx.x * s.span_length, kerni_min((blockIdx.x + 1) * s.span_length, s.sorted.n)};
}

/* Gives each thread the count of its own digit. */
DEVICE int count_digits(const sort_pass &pass, span words)
{
    __shared__ int counts[THREADS];
    counts[threadIdx.x] = 0;
    __syncthreads();
    for (int64_t first = words.begin + threadIdx.x; first < words.end; first += ROUND) {
        uint64_t own[WORDS_PER_THREAD];
        UNROLL
        for (int k = 0; k < WORDS_PER_THREAD; k++)
            own[k] = first + k * THREADS < words.end ? pass.from[first + k * THREADS] : 0;
        UNROLL
        for (int k = 0; k < WORDS_PER_THREAD; k++)
            if (first + k * THREADS < words.end)
                atomicAdd(&counts[pass.digit_of(own[k])], 1);
    }
    __syncthreads();
    return counts[threadIdx.x];
}

/* Gives each thread the place of the span's first word that has the thread's own digit. */
DEVICE int first_place_among_spans(const lookup_sort &s, const sort_pass &pass)
{
    constexpr int IN_FLIGHT = 8;
    __shared__ int in_all[THREADS], in_earlier[THREADS];
    in_all[threadIdx.x] = in_earlier[threadIdx.x] = 0;
    __syncthreads();
    const int digit = 4 * (int)threadIdx.x & (pass.digits() - 1),
              spans_at_once = 4 * THREADS >> pass.digit_bits,
              first_span = 4 * (int)threadIdx.x >> pass.digit_bits;
    int all[4] = {}, earlier[4] = {};
    for (int first = first_span; first < s.spans; first += IN_FLIGHT * spans_at_once) {
        packed<16> counts[IN_FLIGHT] = {};
        UNROLL
        for (int k = 0; k < IN_FLIGHT; k++)
            if (const int other = first + k * spans_at_once; other < s.spans)
                counts[k] = load_aligned<16>(s.digit_counts + other * pass.digits() + digit);
        UNROLL
        for (int i = 0; i < 4 * IN_FLIGHT; i++) {
            const int count = (int)counts[i / 4].words[i % 4];
            all[i % 4] += count;
            earlier[i % 4] += first + i / 4 * spans_at_once < (int)blockIdx.x ? count : 0;
        }
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        if (first_span < s.spans) {
            atomicAdd(&in_all[digit + i], all[i]);
            atomicAdd(&in_earlier[digit + i], earlier[i]);
        }
    }
    __syncthreads();
    return sum_over_block<THREADS>(in_all[threadIdx.x]).before + in_earlier[threadIdx.x];
}

/* All lanes of the warp call it. */
DEVICE lane_mask lanes_with_same_digit(int digit, int digit_bits)
{
    lane_mask same = ALL_LANES;
    UNROLL
    for (int bit = 0; bit < MOST_DIGIT_BITS; bit++) {
        if (bit < digit_bits) {
            const bool is_set = digit >> bit & 1;
            const lane_mask set = __ballot_sync(ALL_LANES, is_set);
            same &= is_set ? set : ~set;
        }
    }
    return same;
}

/* Moves up to ROUND words, of which each warp takes a contiguous part. `next_place` is where the next word
 * with the thread's own digit goes. Returns the `next_place` for the following round. */
DEVICE int move_round(const sort_pass &pass, int64_t begin, int count, int next_place)
{
    __shared__ int places[WARPS][THREADS]; /* of each warp's words with each digit; at first, their number */
    const int lane = (int)threadIdx.x % WARP, warp = (int)threadIdx.x / WARP;
    const int per_thread = (count + THREADS - 1) / THREADS, first = warp * per_thread * WARP + lane;
    const int in_own_warp = min(count - (first - lane), per_thread * WARP), left = in_own_warp - lane;
    uint64_t words[WORDS_PER_THREAD];
    UNROLL
    for (int k = 0; k < WORDS_PER_THREAD; k++) /* a missing word comes last, and so displaces none */
        words[k] = k * WARP < left ? pass.from[begin + first + k * WARP] : ~uint64_t{0};
    for (int digit = lane; digit < pass.digits(); digit += WARP)
        places[warp][digit] = 0;
    __syncwarp();

    int ranks[WORDS_PER_THREAD] = {};
    UNROLL
    for (int k = 0; k < WORDS_PER_THREAD; k++) {
        if (k * WARP >= in_own_warp)
            continue;
        const int digit = pass.digit_of(words[k]);
        const lane_mask same = lanes_with_same_digit(digit, pass.digit_bits);
        ranks[k] = places[warp][digit] + count_lanes(same & lanes_below(lane));
        __syncwarp();
        if (same >> lane == 1) /* the last lane with the digit */
            places[warp][digit] = ranks[k] + 1;
        __syncwarp();
    }
    __syncthreads();

    if ((int)threadIdx.x < pass.digits()) {
        UNROLL
        for (int w = 0; w < WARPS; w++) {
            const int in_warp = places[w][threadIdx.x];
            places[w][threadIdx.x] = next_place;
            next_place = (int)((unsigned)next_place + in_warp); /* missing words may count past 2^31 */
        }
    }
    __syncthreads();
    UNROLL
    for (int k = 0; k < WORDS_PER_THREAD; k++)
        if (k * WARP < left)
            pass.to[places[warp][pass.digit_of(words[k])] + ranks[k]] = words[k];
    __syncwarp();
    return next_place;
}

__global__ void LAUNCH_BOUNDS(THREADS, 2) count_digits_kernel(const lookup_sort s, const sort_pass pass)
{
    const int count = count_digits(pass, own_span(s));
    if ((int)threadIdx.x < pass.digits())
        s.digit_counts[blockIdx.x * pass.digits() + threadIdx.x] = count;
}

__global__ void LAUNCH_BOUNDS(THREADS, 2) move_words_kernel(const lookup_sort s, const sort_pass pass)
{
    const span words = own_span(s);
    int next_place = first_place_among_spans(s, pass);
    for (int64_t begin = words.begin; begin < words.end; begin += ROUND)
        next_place = move_round(pass, begin, up_to(ROUND, words.end - begin), next_place);
}

__global__ void LAUNCH_BOUNDS(THREADS, 1) sort_in_one_block_kernel(const lookup_sort s)
{
    for (int number = 0; number < s.passes; number++) {
        const sort_pass pass = pass_of(s, number);
        move_round(pass, 0, s.sorted.n, sum_over_block<THREADS>(count_digits(pass, {0, s.sorted.n})).before);
        __syncthreads();
    }
}

__global__ void LAUNCH_BOUNDS(BLOCK, 4) count_runs_kernel(const sorted_lookups sorted, int64_t *counts)
{
    for (int64_t i = thread_number(); i - threadIdx.x < sorted.n; i += thread_count()) {
        const int runs = sum_over_block<BLOCK>(i < sorted.n && sorted.starts_run(i)).total;
        if (threadIdx.x == 0)
            counts[i / BLOCK] = runs;
        __syncthreads();
    }
}

/* Every block reads the counts of every span. So an SM gets a second span only if the spans are long. */
int64_t span_length_for(const context *ctx, int64_t n)
{
    constexpr int64_t SHORTEST = 2 * THREADS, LONG = 2 * ROUND, LEAST_SPANS = 4;
    const int64_t spans = kerni_max(LEAST_SPANS, ctx->sm_count * (n > ctx->sm_count * LONG ? 2 : 1));
    return kerni_max(SHORTEST, kerni_round_up(kerni_divide_up(n, spans), THREADS));
}

} // namespace

kern_status plan_lookup_sort(const context *ctx, int64_t n, int64_t largest_key, lookup_sort *s)
{
    if (n >= INT32_MAX)
        return KERNI_FAIL(
            KERN_UNSUPPORTED,
            "training and caches on a GPU take under 2^31 - 1 indices, but bags->index_count is %" PRId64, n);
    const int key_bits = kerni_bit_width(kerni_max(largest_key, 1)), position_bits = kerni_bit_width(n);
    if (key_bits + position_bits > 64 || largest_key >= KERNI_MAX_LENGTH)
        return KERNI_FAIL(
            KERN_UNSUPPORTED,
            "on a GPU the tables must have under 2^56 rows, which with bags->index_count fit in 64 "
            "bits, but they have %" PRId64 " rows and it is %" PRId64,
            largest_key, n);
    *s = {.sorted = {.n = (int32_t)n, .position_bits = position_bits}};
    s->passes = (int)kerni_divide_up(key_bits, MOST_DIGIT_BITS);
    s->digit_bits = (int)kerni_max(kerni_divide_up(key_bits, s->passes), LEAST_DIGIT_BITS);
    s->span_length = n <= ROUND ? ROUND : span_length_for(ctx, n);
    s->spans = (int)kerni_divide_up(n, s->span_length);
    return KERN_OK;
}

void take_for_lookup_sort(kerni_arena *a, lookup_sort *s)
{
    take(a, s->sorted.n, &s->spare);
    take(a, int64_t{s->spans} << s->digit_bits, &s->digit_counts);
}

kern_status sort_lookups(context *ctx, const lookup_sort &s)
{
    const grid blocks = {s.spans, THREADS};
    if (s.sorted.n <= ROUND)
        return launch_grid(ctx, blocks, sort_in_one_block_kernel, s);
    for (int number = 0; number < s.passes; number++) {
        KERNI_TRY(launch_grid(ctx, blocks, count_digits_kernel, s, pass_of(s, number)));
        KERNI_TRY(launch_grid(ctx, blocks, move_words_kernel, s, pass_of(s, number)));
    }
    return KERN_OK;
}

kern_status plan_run_numbering(context *ctx, int64_t n, run_numbering *r)
{
    *r = {};
    return plan_scan(ctx, kerni_divide_up(n, BLOCK), &r->work);
}

void take_for_run_numbering(kerni_arena *a, int64_t n, run_numbering *r)
{
    take(a, kerni_divide_up(n, BLOCK), &r->runs_before);
    take_workspace(a, &r->work);
}

kern_status number_runs(context *ctx, const sorted_lookups &sorted, const run_numbering &r)
{
    if (sorted.n == 0)
        return KERN_OK;
    KERNI_TRY(launch(ctx, sorted.n, count_runs_kernel, sorted, r.runs_before));
    return clear_notes_on_failure(ctx, scan(ctx, r.runs_before, kerni_divide_up(sorted.n, BLOCK), r.work));
}

} // namespace kerni
