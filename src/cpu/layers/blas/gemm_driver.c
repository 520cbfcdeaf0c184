/* Shares a product among the context's threads, each of which calls OpenBLAS for a band of `c`. */
#include "cpu/layers/blas/drivers.h"
#include "cpu/layers/blas/openblas.h"
#include "runtime/status.h"

enum { BAND_GRAIN = 16, PRODUCTS_PER_BYTE = 8 }; /* so many products take as long as a byte of traffic */

typedef struct gemm_work {
    const kerni_gemm_job *job;
    int32_t shares;
} gemm_work;

/* Moves past `count` rows of the operand as the product sees it, or past as many columns. */
static void skip(kerni_operand *operand, bool rows, int64_t count)
{
    if (operand->data) /* a factor is NULL if k is 0 */
        operand->data =
            (float *)operand->data + count * (rows != operand->is_transposed ? operand->stride : 1);
}

/* Each share packs all of the factor that is not cut, so it is the longer side that is. */
static void multiply_band(void *state, int32_t share)
{
    const gemm_work *work = state;
    kerni_gemm_job band = *work->job;
    const bool cuts_rows = band.m >= band.n;
    int32_t *length = cuts_rows ? &band.m : &band.n;
    const kerni_span span = kerni_share(*length, BAND_GRAIN, share, work->shares);
    *length = (int32_t)(span.end - span.begin);
    skip(cuts_rows ? &band.a : &band.b, cuts_rows, span.begin);
    skip(&band.c, cuts_rows, span.begin);
    kerni_openblas_multiply(&band);
}

kern_status kerni_cpu_gemm(kern_context *ctx, const kerni_gemm_job *job)
{
    const int64_t products = kerni_capped_product((int64_t)job->m * job->n, job->k),
                  bands = kerni_divide_up(kerni_max(job->m, job->n), BAND_GRAIN);
    int32_t most_threads;
    KERNI_TRY(kerni_openblas_enter(&most_threads));
    gemm_work work = {job, (int32_t)kerni_min(kerni_share_count(ctx, products / PRODUCTS_PER_BYTE),
                                              kerni_min(most_threads, bands))};
    kerni_run_shares(ctx, work.shares, multiply_band, &work);
    kerni_openblas_leave();
    return KERN_OK;
}
