/* Loads the peers of weights in groups: ggml from an adapter, and ONNX Runtime through Python. */
#include <dlfcn.h>
#include <limits.h>
#include <string.h>

#include "bench/harness/harness.h"
#include "bench/linear/weight_groups.h"

static bool is_held_to_avx2(void) { return strcmp(kern_cpu_isa(), "avx512") != 0; }

static bool find_ggml(char *path)
{
    return bench_find_peer(is_held_to_avx2() ? "ggml-avx2.so" : "ggml-native.so", path);
}

static void run_ggml(const bench_args *a)
{
    static bench_fn *run;
    char path[PATH_MAX];
    if (!run && find_ggml(path)) {
        void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
        *(void **)&run = library ? dlsym(library, "bench_ggml_linear") : NULL;
    }
    if (!run)
        bench_die("cannot load ggml: %s", dlerror());
    run(a);
}

bench_peer bench_ggml(const kern_grouped_codes *form, bool has_zero_points)
{
    char path[PATH_MAX];
    const bool serves = form->group_size == 32 && !has_zero_points && find_ggml(path);
    return (bench_peer){.name = "ggml", .run = serves ? run_ggml : NULL};
}

/* What onnxruntime_linear.py needs to know of a case. */
typedef struct onnx_case {
    int64_t rows, outputs, inputs, bits, group_size, copies, threads;
    const void *codes, *scales, *zero_points, *src, *dst;
} onnx_case;

static void run_onnxruntime(const bench_args *a)
{
    static int (*run)(const onnx_case *new_case);
    if (!run)
        bench_load_python("onnxruntime_linear", &run);
    const bench_grouped_layer *layer = (const bench_grouped_layer *)a->layer;
    const onnx_case c = {.rows = a->outer,
                         .outputs = a->channels,
                         .inputs = a->inner,
                         .bits = layer->onnx.bits,
                         .group_size = layer->onnx.group_size,
                         .copies = layer->copies,
                         .threads = a->threads,
                         .codes = layer->onnx.codes,
                         .scales = layer->onnx.scales,
                         .zero_points = layer->onnx.zero_points,
                         .src = a->src,
                         .dst = a->dst};
    if (run(a->turn == 0 ? &c : NULL) != 1)
        bench_die("ONNX Runtime failed");
}

/* ONNX Runtime has no setting that holds it to AVX2, so it is no peer of a tier that KERN_ISA has capped. */
bench_peer bench_onnxruntime(void)
{
    char path[PATH_MAX];
    bool serves = bench_find_peer("onnxruntime-packages/onnxruntime", path);
#ifdef __x86_64__
    serves = serves && !(is_held_to_avx2() && __builtin_cpu_supports("avx512f"));
#endif
    return (bench_peer){.name = "onnxruntime", .run = serves ? run_onnxruntime : NULL};
}
