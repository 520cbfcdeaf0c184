#include "bench/harness/bench.h"

static kern_observer *observer, *other;

/* Every case ends with two numbers for each channel, to compare with PyTorch's. */
static void give_ranges(const bench_args *a)
{
    const kern_clip_options unclipped = {.size = sizeof unclipped, .method = KERN_CLIP_NONE};
    float *ranges = a->dst;
    bench_check(kern_observer_range(a->ctx, observer, &unclipped, ranges, ranges + a->channels));
}

static void show_batch(const bench_args *a, kern_observer *to)
{
    if (a->channels == 1)
        bench_check(kern_observe(a->ctx, to, a->src_type, a->src, a->inner));
    else
        bench_check(kern_observe_channels(a->ctx, to, a->src_type, a->src, a->outer, a->channels, a->inner));
}

static void observe(const bench_args *a)
{
    show_batch(a, observer);
    give_ranges(a);
}

static void merge(const bench_args *a)
{
    bench_check(kern_observer_merge(a->ctx, observer, other));
    give_ranges(a);
}

static void choose(const bench_args *a)
{
    bench_check(
        kern_observer_qparams_channels(a->ctx, observer, NULL, KERN_U8, NULL, a->dst, (int32_t *)a->dst + 1));
}

static void choose_on_host(const bench_args *a)
{
    kern_qparams params;
    bench_check(kern_observer_qparams(a->ctx, observer, NULL, KERN_U8, NULL, &params));
}

static void start(const bench_args *a)
{
    const kern_observer_options options = {.size = sizeof options, .kind = a->kind, .channels = a->channels};
    bench_check(kern_observer_create(a->ctx, &options, &observer));
    bench_check(kern_observer_create(a->ctx, &options, &other));
    observe(a);
    show_batch(a, other);
}

static void finish(const bench_args *a)
{
    kern_observer_destroy(a->ctx, observer);
    kern_observer_destroy(a->ctx, other);
}

static bench_case model(const char *group, const char *prefix, kern_observer_kind kind, kern_dtype type,
                        bench_fn *kern)
{
    bench_case c = bench_model("observer", group, prefix, type, KERN_F32, kern);
    c.args.kind = kind;
    c.reduces = true;
    c.prepare = start;
    c.finish = finish;
    if (type == KERN_F32 && (kern == observe || kern == choose))
        c.peers[0] = bench_pytorch_observer(kern == choose);
    return c;
}

BENCH_CASES(add_observer_cases)
{
    enum { N = 1 << 20 };
    const kern_observer_kind histogram = KERN_OBSERVER_HISTOGRAM;
    bench_add_shape(model("observe min/max", "min_max_", KERN_OBSERVER_MIN_MAX, KERN_F32, observe), 1, 1, N);
    bench_add_shape(model("observe min/max", "average_", KERN_OBSERVER_MOVING_AVERAGE, KERN_F32, observe), 1,
                    1, N);
    bench_case c = model("observe per channel", "channels_", KERN_OBSERVER_MIN_MAX, KERN_F32, observe);
    bench_add_shape(c, 1, 1024, N / 1024);
    bench_add_shape(c, 16, 256, N / 4096);
    bench_add_shape(model("observe a histogram", "histogram_", histogram, KERN_F32, observe), 1, 1, N);
    bench_add_shape(model("observe a histogram of bf16", "histogram_", histogram, KERN_BF16, observe), 1, 1,
                    N);
    bench_add_shape(model("choose from a histogram", "choose_", histogram, KERN_F32, choose), 1, 1, N);
    c = model("choose from min/max", "choose_min_max_", KERN_OBSERVER_MIN_MAX, KERN_F32, choose_on_host);
    if (!bench_on_gpu())
        bench_add_shape(c, 1, 1, 2);
    /* A histogram has as many bytes as so many values. */
    bench_add_shape(model("merge histograms", "merge_", histogram, KERN_F32, merge), 1, 1, 4096);
}
