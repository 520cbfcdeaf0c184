/* Stands in for runtime.c in a build for the CPU alone, where kern has refused to create the context by now.
 */
#include "gpu.h"

const bench_gpu *bench_open_gpu(kern_context *ctx, bench_card card)
{
    (void)ctx;
    bench_die("cannot time GPU %d in a build for the CPU alone", card.index);
}

kern_context *bench_second_context(void) { bench_die("there is no GPU in a build for the CPU alone"); }
