/* The layers of the cases of weights in groups. */
#ifndef BENCH_LINEAR_WEIGHT_GROUPS_H
#define BENCH_LINEAR_WEIGHT_GROUPS_H

#include "gemm.h"

/* A case's `args.layer` points at one of these. Every contender keeps `copies` of the weights and takes them
 * in turn, so that with several, each comes from DRAM. */
typedef struct bench_grouped_layer {
    bench_layer layer;
    kern_grouped_codes onnx; /* with scales of f16 */
    int64_t copies;
} bench_grouped_layer;

enum { BENCH_MOST_COPIES = 10 };

#ifndef __cplusplus
/* Each is absent unless `PEERS=1` has built it, and it can multiply such weights on kern's tier. */
bench_peer bench_onnxruntime(void);
bench_peer bench_ggml(const kern_grouped_codes *form, bool has_zero_points);
#endif

#endif
