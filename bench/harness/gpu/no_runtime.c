/* Stands in for runtime.c in a build without CUDA, where kern has refused to create the context by now. */
#include "gpu.h"

const bench_gpu *bench_open_gpu(kern_context *ctx, int index)
{
    (void)ctx;
    bench_die("cannot time CUDA device %d in a build without CUDA", index);
}

kern_context *bench_second_context(void) { bench_die("there is no GPU in a build without CUDA"); }
