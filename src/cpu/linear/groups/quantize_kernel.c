/* Quantizes floats into groups, by the search of formulas/range_search.h. That search fits any scale and
 * bias, so after each pass the fits move to the nearest pair that a group can store. The errors that decide
 * are thus those of the stored weights. */
#include "cpu/linear/groups/extremes.h"
#include "cpu/linear/groups/kernels.h"
#include "cpu/vec/formulas.h"

/* A factor brings its output's largest weight to [2^13, 2^14). Every bias then fits f16, and a group may be
 * a million times smaller before its scale loses bits. */
enum { NORMAL_EXPONENT = 13 };

/* A pass that is left out would lower the squared error by at most 1% at 4 bits, and 3% at 8. */
enum { MOST_PASSES = 3 };
static inline int passes_for(const kern_weights *w)
{
    return w->bits == 4 && w->has_zero_points ? MOST_PASSES : 1;
}

/* Candidates for a group's header. Zero points count kerni_zero_point_unit(). */
typedef struct candidates {
    float scales[CANDIDATES], zero_points[CANDIDATES];
} candidates;

/* Reads `count` of an output's weights from `first` on, times `multiplier`, and pads them with zeros to whole
 * chunks. */
static void read_weights(const kerni_pack_job *job, int64_t output, int64_t first, int64_t count,
                         float multiplier, float *to)
{
    const int64_t size = kerni_dtype_size(job->type), padded = kerni_round_up(count, KERNI_GROUP_CHUNK);
    const char *from = job->src + output * job->output_stride + first * job->input_stride;
    char gathered[4 * KERNI_MOST_GROUP_SIZE];
    if (job->input_stride != size || count < padded) {
        memset(gathered + count * size, 0, (size_t)((padded - count) * size));
        for (int64_t i = 0; i < count; i++, from += job->input_stride) {
            if (size == 4)
                memcpy(gathered + 4 * i, from, 4);
            else
                memcpy(gathered + 2 * i, from, 2);
        }
        from = gathered;
    }
    for (int64_t i = 0; i < padded; i += VEC_LANES)
        vf32_store(to + i, vf32_mul(vf32_load_as(job->type, from + i * size), vf32_splat(multiplier)));
}

/* Finds the factors of a strip's `outputs`. Returns false if a weight is too large or no number. */
static bool find_factors(const kerni_pack_job *job, kerni_span outputs, float *factors)
{
    const int64_t inputs = job->weights->inputs;
    uint32_t largest[KERNI_STRIP_OUTPUTS] = {0};
    _Alignas(KERNI_LINE) float values[KERNI_MOST_GROUP_SIZE];
    for (int64_t first = 0; first < inputs; first += KERNI_MOST_GROUP_SIZE) {
        const int64_t count = kerni_min(KERNI_MOST_GROUP_SIZE, inputs - first);
        for (int64_t lane = 0; lane < outputs.end - outputs.begin; lane++) {
            read_weights(job, outputs.begin + lane, first, count, 1, values);
            largest[lane] =
                (uint32_t)kerni_max(largest[lane], largest_magnitude((const char *)values, count));
        }
    }
    for (int64_t lane = 0; lane < outputs.end - outputs.begin; lane++) {
        if (largest[lane] >= kerni_f32_bits(KERNI_GROUP_WEIGHT_LIMIT))
            return false;
        const int64_t exponent_field = kerni_max((int64_t)(largest[lane] >> 23) - NORMAL_EXPONENT, 1);
        factors[lane] = kerni_f32_from_bits((uint32_t)exponent_field << 23);
    }
    return true;
}

/* Finds the range of whole vectors of finite values, widened to include 0. As integers, the largest signed
 * one is the max and the largest unsigned one is the min. */
VEC_INLINE void find_range(kerni_row_fit *group)
{
    vint high = vint_splat(0), low = vint_splat(INT32_MIN);
    for (int64_t i = 0; i < group->dim; i += VEC_LANES) {
        high = vint_max_signed(4, high, vint_load(group->values + 4 * i));
        low = vint_max_unsigned(4, low, vint_load(group->values + 4 * i));
    }
    group->min = kerni_f32_from_bits(largest_lane(low));
    group->max = kerni_f32_from_bits(largest_lane(high));
}

/* With zero points, each end of the range starts moved by its own amount. At 4 bits it pays to clip the
 * extremes. At 8 bits it does not, but among slightly wider ranges some happen to fit the weights better. */
VEC_INLINE void start_from_ranges(const kerni_row_fit *group, float *scales, float *biases)
{
    const float step = group->bits == 4 ? 0.05F : -0.006F, per_code = 1 / (float)kerni_top_code(group->bits);
    VECTORIZE
    for (int i = 0; i < CANDIDATES; i++) {
        const int low_steps = i / SHRINKS, high_steps = i % SHRINKS;
        biases[i] = group->min * (1 - step * (float)low_steps);
        scales[i] = (group->max * (1 - step * (float)high_steps) - biases[i]) * per_code;
    }
}

/* Without zero points, one side of the middle code has a code more than the other. The scale takes the sign
 * that puts the largest weight there, and the candidates place that weight around code 0. */
VEC_INLINE void start_from_largest(const kerni_row_fit *group, float *scales, float *biases)
{
    const float largest = group->max > -group->min ? group->max : group->min;
    const float middle = (float)kerni_middle_code(group->bits), step = group->bits == 4 ? 0.2F : 0.5F,
                farthest = middle + (group->bits == 4 ? 2 : 0.5F);
    VECTORIZE
    for (int i = 0; i < CANDIDATES; i++) {
        scales[i] = -largest / (farthest - step * (float)i);
        biases[i] = 0;
    }
}

/* Clamps to [0, top], and rounds. A NaN gives `top`. */
VEC_INLINE vf32 nearest_up_to(vf32 x, float top)
{
    const vint below_top = vf32_bits(vf32_at_most(x, vf32_splat(top)));
    return vf32_round(vf32_from_bits(vint_max_signed(4, below_top, vint_splat(0))));
}

VEC_INLINE vf32 bias_of(int32_t bits, vf32 scale, vf32 zero_point)
{
    return vf32_mul(vf32_mul(zero_point, vf32_splat(-kerni_zero_point_unit(bits))), scale);
}

/* Moves the vector of fits from `i` on to headers that can be stored, and notes those in `stored`. */
VEC_INLINE void make_storable(const kern_weights *w, int i, float *scales, float *biases, candidates *stored)
{
    const float per_code = 1 / kerni_zero_point_unit(w->bits);
    const vf32 scale = vf32_round_to_f16(vf32_load(scales + i));
    const vf32 zero_point =
        w->has_zero_points
            ? nearest_up_to(vf32_div(vf32_mul(vf32_load(biases + i), vf32_splat(-per_code)), scale),
                            UINT8_MAX)
            : vf32_splat((float)kerni_middle_code(w->bits) * per_code);
    vf32_store(scales + i, scale);
    vf32_store(biases + i, bias_of(w->bits, scale, zero_point));
    vf32_store(stored->scales + i, scale);
    vf32_store(stored->zero_points + i, zero_point);
}

/* Finds the best header. Each try's number replaces the last bits of its error, so that the least of those
 * words names the winner on every tier. A NaN is never the least. */
VEC_INLINE void search(const kern_weights *w, kerni_row_fit *group, float *scale, float *zero_point)
{
    enum { TRIES = 64 };
    _Static_assert(MOST_PASSES * CANDIDATES <= TRIES, "the last bits hold every number");
    float scales[CANDIDATES], biases[CANDIDATES];
    candidates tried[MOST_PASSES];
    find_range(group);
    if (w->has_zero_points)
        start_from_ranges(group, scales, biases);
    else
        start_from_largest(group, scales, biases);
    const vf32 mean = mean_of_row(KERN_F32, group);
    vint least = vint_splat(-1);
    for (int pass = 0; pass < passes_for(w); pass++) {
        for (int i = 0; i < CANDIDATES; i += VEC_LANES) {
            make_storable(w, i, scales, biases, &tried[pass]);
            const vint errors = vf32_bits(try_candidates(KERN_F32, group, mean, scales + i, biases + i)),
                       numbers = vint_add(vint_lane_numbers(), vint_splat(pass * CANDIDATES + i));
            least = vint_min_unsigned(4, least, vint_or(vint_and(errors, vint_splat(-TRIES)), numbers));
        }
    }
    const uint32_t best = ~largest_lane(vint_xor(least, vint_splat(-1))) % TRIES;
    *scale = tried[best / CANDIDATES].scales[best % CANDIDATES];
    *zero_point = tried[best / CANDIDATES].zero_points[best % CANDIDATES];
}

/* Quantizes `count` values, which zeros follow to a whole chunk, into the strip's group at `header`. */
static void quantize_group(const kern_weights *w, const float *values, int64_t count, char *header,
                           int64_t lane)
{
    kerni_row_fit group = {.type = KERN_F32, .values = (const char *)values, .dim = count, .bits = w->bits};
    float scale, zero_point;
    search(w, &group, &scale, &zero_point);
    if (scale == 0) /* the strip's zeros stand for the group */
        return;
    kerni_set_float(KERN_F16, header, lane, scale);
    if (w->has_zero_points)
        ((uint8_t *)header)[kerni_group_scale_bytes(w) + lane] = (uint8_t)zero_point;

    const int64_t padded = kerni_round_up(count, KERNI_GROUP_CHUNK);
    const vf32 bias = bias_of(w->bits, vf32_splat(scale), vf32_splat(zero_point)),
               inverse = vf32_splat(1 / scale);
    uint8_t codes[KERNI_MOST_GROUP_SIZE];
    for (int64_t i = 0; i < padded; i += VEC_LANES) {
        const vf32 steps = vf32_mul(vf32_sub(vf32_load(values + i), bias), inverse);
        const vint words = vf32_to_i32(nearest_up_to(steps, (float)kerni_top_code(w->bits))),
                   halves = vint_pack_i16(words, words);
        vint_store_front(codes + i, vint_pack_bytes(KERN_U8, halves, halves), VEC_LANES);
    }
    for (int64_t i = count; i < padded; i++)
        codes[i] = 0;
    kerni_store_group_codes(w->bits, codes, padded, header + kerni_group_header_bytes(w) + 4 * lane);
}

bool VEC_KERNEL(quantize_groups)(const kerni_pack_job *job, kerni_span outputs)
{
    const kern_weights *w = job->weights;
    float factors[KERNI_STRIP_OUTPUTS] = {0};
    if (!find_factors(job, outputs, factors))
        return false;
    char *strip = memset(kerni_strip_of(w, outputs.begin), 0, (size_t)w->strip_bytes);
    memcpy(strip, factors, sizeof factors);
    _Alignas(KERNI_LINE) float values[KERNI_MOST_GROUP_SIZE];
    for (int64_t group = 0, first = 0; first < w->inputs; group++, first += w->group_size) {
        const int64_t count = kerni_min(w->group_size, w->inputs - first);
        for (int64_t lane = 0; lane < outputs.end - outputs.begin; lane++) {
            read_weights(job, outputs.begin + lane, first, count, 1 / factors[lane], values);
            quantize_group(w, values, count, strip + kerni_group_offset(w, group), lane);
        }
    }
    return true;
}
