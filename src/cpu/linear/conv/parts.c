#include "cpu/linear/conv/parts.h"

#include "cpu/linear/line_sums.h"

enum { LANES = KERNI_STRIP_OUTPUTS, K_GROUP = KERNI_CODE_K_GROUP, K_GROUP_BYTES = LANES * K_GROUP };

kerni_part kerni_first_part(const kerni_conv_job *job, kerni_span strips)
{
    if (job->groups == 1)
        return (kerni_part){.strips = strips, .channels = {0, job->windows.channels}};
    const int64_t outputs = job->weights->outputs, group_outputs = outputs / job->groups,
                  group_channels = job->windows.channels / job->groups,
                  first_group = strips.begin * LANES / group_outputs,
                  end_group = kerni_divide_up(kerni_min((strips.begin + 1) * LANES, outputs), group_outputs);
    if (end_group > first_group + 1)
        strips.end = strips.begin + 1;
    else if (end_group < job->groups)
        strips.end = kerni_min(strips.end, end_group * group_outputs / LANES);
    return (kerni_part){.strips = strips,
                        .channels = {first_group * group_channels, end_group * group_channels}};
}

int64_t kerni_most_part_channels(const kerni_conv_job *job)
{
    const int64_t group_outputs = job->weights->outputs / job->groups;
    /* A strip starts at a multiple of this within a group. */
    const int64_t grain = kerni_min(group_outputs & -group_outputs, LANES),
                  most_groups = kerni_divide_up(group_outputs - grain + LANES, group_outputs);
    return kerni_min(most_groups, job->groups) * (job->windows.channels / job->groups);
}

/* The offset of an `input` from an output's first, in strips of so many `lanes`. */
KERNI_INLINE int64_t input_offset(int64_t lanes, int64_t input)
{
    return (input & -K_GROUP) * lanes + (input & (K_GROUP - 1));
}

/* One strip that is being derived. */
typedef struct strip_work {
    const kern_weights *weights;
    kerni_span outputs, channels;
    int64_t group_outputs, group_channels;
    char *strip;
} strip_work;

/* Gives each output its zero point for each of `inputs`, and 0 for the rest of the last k-group. */
static void fill_with_zero_points(const strip_work *work, int64_t inputs)
{
    uint32_t k_group[LANES];
    for (int64_t lane = 0; lane < LANES; lane++)
        k_group[lane] =
            (uint8_t)kerni_index_at(KERN_I32, work->weights->zero_points, work->outputs.begin + lane) *
            0x01010101U;
    for (int64_t input = 0; input < inputs; input += K_GROUP) {
        for (int64_t lane = 0; lane < LANES && input + K_GROUP > inputs; lane++)
            k_group[lane] >>= 8 * (input + K_GROUP - inputs);
        memcpy(work->strip + input * LANES, k_group, sizeof k_group);
    }
}

/* Some consecutive inputs, and where they lie in the stored strip and in the derived one. The second place is
 * that of the strip's first group. */
typedef struct input_run {
    int64_t count, from, to;
} input_run;

/* Copies each output's weights, `size` of them at a time. */
KERNI_INLINE void copy_by_output(int64_t size, strip_work work, input_run run)
{
    const int64_t lanes = work.weights->strip_outputs;
    const char *from = work.weights->strips + work.outputs.begin / lanes * work.weights->strip_bytes;
    const int64_t output_stride = lanes == 1 ? work.weights->strip_bytes : K_GROUP;
    int64_t left_in_group = work.group_outputs - work.outputs.begin % work.group_outputs;
    for (int64_t lane = 0; lane < work.outputs.end - work.outputs.begin; lane++, from += output_stride) {
        for (int64_t i = 0; i < run.count; i += size)
            memcpy(work.strip + lane * K_GROUP + input_offset(LANES, run.to + i),
                   from + input_offset(lanes, run.from + i), (size_t)size);
        if (--left_in_group == 0) {
            left_in_group = work.group_outputs;
            run.to += work.group_channels;
        }
    }
}

/* Copies whole k-groups for all 16 outputs. They may start anywhere within the stored k-groups. */
static void copy_k_groups(const strip_work *work, input_run run)
{
    const kern_weights *w = work->weights;
    const int shift = 8 * (int)(run.from % K_GROUP);
    const char *from =
        w->strips + work->outputs.begin / LANES * w->strip_bytes + (run.from & -K_GROUP) * LANES;
    char *to = work->strip + run.to * LANES;
    if (shift == 0) {
        memcpy(to, from, (size_t)(run.count * LANES));
        return;
    }
    for (int64_t at = 0; at < run.count * LANES; at += K_GROUP_BYTES) {
        uint32_t two[2 * LANES], joined[LANES];
        memcpy(two, from + at, sizeof two);
        VECTORIZE
        for (int lane = 0; lane < LANES; lane++)
            joined[lane] = two[lane] >> shift | two[LANES + lane] << (32 - shift);
        memcpy(to + at, joined, sizeof joined);
    }
}

/* Copies a tap of a strip that lies within a group. Only its first and last few inputs go one by one. */
static void copy_within_group(const strip_work *work, input_run run)
{
    const int64_t head = kerni_min(-run.to & (K_GROUP - 1), run.count), body = (run.count - head) & -K_GROUP,
                  done = head + body;
    if (head > 0)
        copy_by_output(1, *work, (input_run){head, run.from, run.to});
    copy_k_groups(work, (input_run){body, run.from + head, run.to + head});
    if (done < run.count)
        copy_by_output(1, *work, (input_run){run.count - done, run.from + done, run.to + done});
}

static void derive_strip(const kerni_windows *windows, const kerni_phase *phase, const strip_work *work)
{
    const int64_t channels = work->channels.end - work->channels.begin;
    const bool has_whole_k_groups = work->group_channels % K_GROUP == 0,
               is_within_group = channels == work->group_channels && work->weights->strip_outputs == LANES;
    if (!is_within_group || !has_whole_k_groups)
        fill_with_zero_points(work, phase->taps * channels);
    for (int64_t tap = 0; tap < phase->taps; tap++) {
        const input_run run = {.count = work->group_channels,
                               .from = kerni_layer_tap(windows, phase, tap) * work->group_channels,
                               .to = tap * channels};
        if (is_within_group)
            copy_within_group(work, run);
        else if (has_whole_k_groups)
            copy_by_output(K_GROUP, *work, run);
        else
            copy_by_output(1, *work, run);
    }
}

/* Stores the sums of (code - zero point) for a strip's lanes. They wrap if the weights are damaged. */
static void sum_strip(const strip_work *work, int64_t inputs, int32_t *sums)
{
    int32_t byte_sums[K_GROUP_BYTES] = {0};
    kerni_sum_lines((const int8_t *)work->strip, kerni_divide_up(inputs, K_GROUP), byte_sums);
    for (int64_t lane = 0; lane < LANES; lane++) {
        int64_t sum =
            -inputs * kerni_index_at(KERN_I32, work->weights->zero_points, work->outputs.begin + lane);
        for (int64_t i = 0; i < K_GROUP; i++)
            sum += byte_sums[lane * K_GROUP + i];
        sums[lane] = (int32_t)sum;
    }
}

void kerni_derive_weights(const kerni_conv_job *job, const kerni_phase *phase, kerni_span strips,
                          const kerni_derived_weights *to)
{
    const kern_weights *w = job->weights;
    for (int64_t s = strips.begin; s < strips.end; s++) {
        const strip_work work = {.weights = w,
                                 .outputs = {s * LANES, kerni_min((s + 1) * LANES, w->outputs)},
                                 .channels = kerni_first_part(job, (kerni_span){s, s + 1}).channels,
                                 .group_outputs = w->outputs / job->groups,
                                 .group_channels = job->windows.channels / job->groups,
                                 .strip = to->strips + s * to->strip_bytes};
        derive_strip(&job->windows, phase, &work);
        sum_strip(&work, phase->taps * (work.channels.end - work.channels.begin), to->sums + s * LANES);
    }
}
