/* Rearranges the codes, scales and zero points of other libraries into strips. kern/weight_groups.h gives
 * their layouts. */
#include "formulas/floats.h"
#include "jobs/weight_groups.h"
#include "runtime/status.h"

typedef struct import_work {
    const kern_grouped_codes *src;
    const kern_weights *weights;
    int64_t groups;
    int32_t shares;
} import_work;

/* Field `i` of an array of fields of 4 or 8 `bits`. */
static inline uint32_t field_at(int32_t bits, const uint8_t *fields, int64_t i)
{
    return bits == 8 ? fields[i] : (uint32_t)fields[i / 2] >> i % 2 * 4 & 15;
}

static inline bool is_gptq(const kern_grouped_codes *src) { return src->format >= KERN_CODES_GPTQ; }

/* A GGUF block is an f16 scale, and then the codes. */
static inline const uint8_t *block_at(const import_work *work, int64_t output, int64_t group)
{
    return (const uint8_t *)work->src->codes + (output * work->groups + group) * (2 + 4 * work->src->bits);
}

static const void *scale_at(const import_work *work, int64_t output, int64_t group)
{
    const kern_grouped_codes *src = work->src;
    if (src->format == KERN_CODES_GGUF)
        return block_at(work, output, group);
    const int64_t index = is_gptq(src) ? group * src->outputs + output : output * work->groups + group;
    return (const char *)src->scales + index * kerni_dtype_size(src->scale_type);
}

static uint32_t gptq_zero_point_field(const kern_grouped_codes *src, int64_t output, int64_t group)
{
    const uint8_t *all = src->zero_points;
    return field_at(src->bits, all + 4 * group * kerni_divide_up(src->outputs * src->bits, 32), output);
}

static uint32_t packed_zero_point(const import_work *work, int64_t output, int64_t group)
{
    const kern_grouped_codes *src = work->src;
    const uint8_t *all = src->zero_points;
    if (is_gptq(src))
        return gptq_zero_point_field(src, output, group) + (src->format == KERN_CODES_GPTQ);
    return field_at(src->bits, all + output * kerni_divide_up(work->groups * src->bits, 8), group);
}

/* GPTQ's first format stores a zero point less one, so it has no room for 0. Its writers then give the field
 * all ones, and each changes the next fields of the word in a way of its own. */
static kern_status refuse_wrapped_zero_points(const import_work *work)
{
    const kern_grouped_codes *src = work->src;
    for (int64_t group = 0; group < work->groups; group++)
        for (int64_t output = 0; output < src->outputs; output++)
            if (gptq_zero_point_field(src, output, group) == (1U << src->bits) - 1)
                return KERNI_FAIL(KERN_OUT_OF_RANGE,
                                  "src->zero_points has all ones for output %" PRId64 " and group %" PRId64
                                  ", which GPTQ's writers mean differently: save the model as gptq_v2",
                                  output, group);
    return KERN_OK;
}

static void copy_header(const import_work *work, int64_t output, int64_t group, char *scales)
{
    const kern_grouped_codes *src = work->src;
    const int64_t lane = output % KERNI_STRIP_OUTPUTS;
    uint8_t *zero_points = (uint8_t *)scales + kerni_group_scale_bytes(work->weights);
    if (src->scale_type == KERN_F32)
        memcpy(scales + 4 * lane, scale_at(work, output, group), 4);
    else
        memcpy(scales + 2 * lane, scale_at(work, output, group), 2);
    if (src->zero_point_type)
        kerni_set_float(
            KERN_F32, zero_points, lane,
            kerni_float_at(src->zero_point_type, src->zero_points, output * work->groups + group));
    else if (src->zero_points)
        zero_points[lane * src->bits / 8] |=
            (uint8_t)(packed_zero_point(work, output, group) << lane * src->bits % 8);
}

/* Reads one output's codes for a whole group, of ONNX or of GGUF. */
static void read_group(const import_work *work, int64_t output, int64_t group, uint8_t *restrict codes)
{
    const kern_grouped_codes *src = work->src;
    const int64_t bytes = src->group_size / 8 * (int64_t)src->bits;
    const bool is_gguf = src->format == KERN_CODES_GGUF;
    const uint8_t *from = is_gguf ? block_at(work, output, group) + 2
                                  : (const uint8_t *)src->codes + (output * work->groups + group) * bytes;
    if (src->bits == 8) {
        const uint8_t to_unsigned = is_gguf ? 0x80 : 0;
        VECTORIZE
        for (int64_t i = 0; i < bytes; i++)
            codes[i] = from[i] ^ to_unsigned;
    } else if (is_gguf) { /* the low nibbles are the block's first half */
        VECTORIZE
        for (int64_t i = 0; i < 16; i++) {
            codes[i] = from[i] & 15;
            codes[16 + i] = from[i] >> 4;
        }
    } else {
        VECTORIZE
        for (int64_t i = 0; i < bytes; i++) {
            codes[2 * i] = from[i] & 15;
            codes[2 * i + 1] = from[i] >> 4;
        }
    }
}

static void copy_group_codes(const import_work *work, int64_t output, int64_t group, char *lines)
{
    const kern_weights *w = work->weights;
    const int64_t inputs = kerni_min(w->group_size, w->inputs - group * w->group_size),
                  padded = kerni_round_up(inputs, KERNI_GROUP_CHUNK);
    uint8_t codes[KERNI_MOST_GROUP_SIZE];
    read_group(work, output, group, codes);
    for (int64_t i = inputs; i < padded; i++)
        codes[i] = 0;
    kerni_store_group_codes(w->bits, codes, padded, lines + output % KERNI_STRIP_OUTPUTS * 4);
}

/* GPTQ has a word for each output, as a line has. So this moves one input of all the strip's outputs at a
 * time, and the inputs may go to any places. */
static void scatter_gptq_codes(const import_work *work, kerni_span outputs, char *strip)
{
    const kern_weights *w = work->weights;
    const int64_t count = outputs.end - outputs.begin;
    const uint32_t mask = (1U << w->bits) - 1;
    uint32_t words[KERNI_STRIP_OUTPUTS] = {0}, line[KERNI_STRIP_OUTPUTS];
    for (int64_t input = 0; input < w->inputs; input++) {
        const int64_t word_row = input * w->bits / 32;
        const int from_shift = (int)(input * w->bits % 32);
        if (from_shift == 0)
            memcpy(words, (const char *)work->src->codes + 4 * (word_row * w->outputs + outputs.begin),
                   (size_t)(4 * count));
        const kerni_code_site site = kerni_site_of_place(w, kerni_place_of_input(w, input));
        memcpy(line, strip + site.line, sizeof line);
        VECTORIZE
        for (int lane = 0; lane < KERNI_STRIP_OUTPUTS; lane++)
            line[lane] |= (words[lane] >> from_shift & mask) << site.shift;
        memcpy(strip + site.line, line, sizeof line);
    }
}

static void import_strip(const import_work *work, kerni_span outputs)
{
    const kern_weights *w = work->weights;
    char *strip = memset(kerni_strip_of(w, outputs.begin), 0, (size_t)w->strip_bytes);
    for (int64_t lane = 0; kerni_group_factor_bytes(w) && lane < outputs.end - outputs.begin; lane++)
        kerni_set_float(KERN_F32, strip, lane, 1);
    for (int64_t group = 0; group < work->groups; group++) {
        char *scales = strip + kerni_group_offset(w, group);
        for (int64_t output = outputs.begin; output < outputs.end; output++) {
            copy_header(work, output, group, scales);
            if (!is_gptq(work->src))
                copy_group_codes(work, output, group, scales + kerni_group_header_bytes(w));
        }
    }
    if (is_gptq(work->src))
        scatter_gptq_codes(work, outputs, strip);
}

static void import_share(void *state, int32_t share)
{
    const import_work *work = state;
    const kerni_span own = kerni_share(work->weights->outputs, KERNI_STRIP_OUTPUTS, share, work->shares);
    for (int64_t first = own.begin; first < own.end; first += KERNI_STRIP_OUTPUTS)
        import_strip(work, (kerni_span){first, kerni_min(first + KERNI_STRIP_OUTPUTS, own.end)});
}

/* Gives each input the next free place of its group. `taken` is a zeroed count for each group. */
static kern_status assign_places(const import_work *work, int32_t *taken)
{
    const kern_weights *w = work->weights;
    memset(w->places, 0, (size_t)(w->strips - w->places));
    for (int64_t input = 0; input < w->inputs; input++) {
        const int64_t group = kerni_index_at(KERN_I32, work->src->input_groups, input);
        if (group < 0 || group >= work->groups)
            return KERNI_FAIL(KERN_OUT_OF_RANGE,
                              "src->input_groups[%" PRId64 "] must be in [0, %" PRId64 "), not %" PRId64,
                              input, work->groups, group);
        const int64_t first = group * w->group_size, room = kerni_min(w->group_size, w->inputs - first);
        if (taken[group] == room)
            return KERNI_FAIL(KERN_OUT_OF_RANGE,
                              "src->input_groups[%" PRId64 "] gives group %" PRId64 " more than its %" PRId64
                              " inputs",
                              input, group, room);
        kerni_set_index(KERN_I32, w->places, input, first + taken[group]++);
    }
    return KERN_OK;
}

static kern_status fill_places(kern_context *ctx, const import_work *work)
{
    const int64_t bytes = work->groups * (int64_t)sizeof(int32_t);
    void *taken;
    KERNI_TRY(kerni_scratch_borrow(ctx, bytes, &taken));
    const kern_status status = assign_places(work, memset(taken, 0, (size_t)bytes));
    kerni_scratch_return(ctx, taken);
    return status;
}

kern_status kerni_cpu_import_groups(kern_context *ctx, const kern_grouped_codes *src, const kern_weights *w)
{
    import_work work = {.src = src,
                        .weights = w,
                        .groups = kerni_groups_per_output(w),
                        .shares = kerni_share_count(ctx, 4 * w->bytes)};
    if (src->format == KERN_CODES_GPTQ && src->zero_points)
        KERNI_TRY(refuse_wrapped_zero_points(&work));
    if (w->places)
        KERNI_TRY(fill_places(ctx, &work));
    kerni_run_shares(ctx, work.shares, import_share, &work);
    KERNI_TRY_AS(kerni_check_group_headers(w), "%s",
                 src->format == KERN_CODES_GGUF ? "src->codes: its " : "src->");
    return KERN_OK;
}
