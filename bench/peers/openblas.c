#include <cblas.h>

#include "bench/harness/harness.h"

static void transpose_f32(const bench_args *a)
{
    cblas_somatcopy(CblasRowMajor, CblasTrans, (blasint)a->channels, (blasint)a->inner, 1, a->src,
                    (blasint)a->src_stride, a->dst, (blasint)a->dst_stride);
}

static void transpose_f64(const bench_args *a)
{
    cblas_domatcopy(CblasRowMajor, CblasTrans, (blasint)a->channels, (blasint)a->inner, 1, a->src,
                    (blasint)a->src_stride, a->dst, (blasint)a->dst_stride);
}

bench_peer bench_openblas_transpose(const bench_args *args)
{
    int64_t size = bench_size_of(args->src_type);
    return (bench_peer){.name = "openblas",
                        .run = size == 4   ? transpose_f32
                               : size == 8 ? transpose_f64
                                           : NULL};
}

const char *bench_start_openblas(void)
{
    static char about[256];
    openblas_set_num_threads(1);
    snprintf(about, sizeof about, "%s; core %s", openblas_get_config(), openblas_get_corename());
    return about;
}
