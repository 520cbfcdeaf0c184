/* Stands in for OpenBLAS and the CPU's ceilings in the GPU bundle, since they suit only the machine that
 * built them. */
#include "bench/embedding/traffic.h"
#include "bench/harness/harness.h"
#include "bench/linear/gemm.h"

__attribute__((noreturn)) static void refuse(void)
{
    bench_die("this build times only GPUs; give --device cuda or --device hip");
}

const char *bench_start_openblas(void) { refuse(); }

bench_peer bench_openblas_transpose(const bench_args *args)
{
    (void)args;
    return (bench_peer){0};
}

void bench_ceiling(const bench_case *c, const bench_args *args, int variant)
{
    (void)c, (void)args, (void)variant;
    refuse();
}

void bench_gather_ceiling(const bench_case *c, const bench_args *args, int variant)
{
    bench_ceiling(c, args, variant);
}

void bench_gemm_ceiling(const bench_case *c, const bench_args *args, int variant)
{
    bench_ceiling(c, args, variant);
}

uint8_t bench_issue_products(const bench_args *args, kern_dtype weight_type, int64_t count)
{
    (void)args, (void)weight_type, (void)count;
    refuse();
}

void bench_flush(const void *data, int64_t bytes)
{
    (void)data, (void)bytes;
    refuse();
}

void bench_run_shares(const bench_args *args, int64_t bytes, bench_share_task *task, void *work)
{
    (void)args, (void)bytes, (void)task, (void)work;
    refuse();
}
