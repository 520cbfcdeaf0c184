#include <cblas.h>

#include "bench/harness/harness.h"

/* OpenBLAS transposes on one thread, so each of ours takes some of the rows. */
static void transpose_share(void *work, int32_t share, int32_t shares)
{
    const bench_args *a = work;
    const int64_t first = a->channels * share / shares;
    const blasint rows = (blasint)(a->channels * (share + 1) / shares - first), cols = (blasint)a->inner;
    if (rows > 0 && a->src_type == KERN_I64)
        cblas_domatcopy(CblasRowMajor, CblasTrans, rows, cols, 1,
                        (const double *)a->src + first * a->src_stride, (blasint)a->src_stride,
                        (double *)a->dst + first, (blasint)a->dst_stride);
    else if (rows > 0)
        cblas_somatcopy(CblasRowMajor, CblasTrans, rows, cols, 1,
                        (const float *)a->src + first * a->src_stride, (blasint)a->src_stride,
                        (float *)a->dst + first, (blasint)a->dst_stride);
}

static void transpose(const bench_args *a)
{
    if (a->threads > 1)
        a->run_shares(a, 2 * a->channels * a->inner * bench_size_of(a->src_type), transpose_share, (void *)a);
    else
        transpose_share((void *)a, 0, 1);
}

bench_peer bench_openblas_transpose(const bench_args *args)
{
    return (bench_peer){.name = "openblas", .run = bench_size_of(args->src_type) >= 4 ? transpose : NULL};
}

const char *bench_start_openblas(void)
{
    static char about[256];
    openblas_set_num_threads(1);
    snprintf(about, sizeof about, "%s; core %s", openblas_get_config(), openblas_get_corename());
    return about;
}
