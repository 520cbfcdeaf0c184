/* Shares a product among the context's threads, each of which calls OpenBLAS for a band of `c`. */
#include "cpu/layers/blas/drivers.h"
#include "cpu/layers/blas/openblas.h"
#include "runtime/status.h"

enum {
    BAND_GRAIN = 16,      /* bands start at multiples of this many rows or columns */
    PRODUCTS_PER_BYTE = 8 /* this many multiplications take as long as a byte of memory traffic */
};

typedef struct gemm_work {
    const kerni_gemm_job *job;
    int32_t shares;
} gemm_work;

/* Advances an operand by `count` rows, or else columns, counted after any transposition. */
static void skip(kerni_operand *operand, bool rows, int64_t count)
{
    if (operand->data) /* a factor is NULL if k is 0 */
        operand->data =
            (float *)operand->data + count * (rows != operand->is_transposed ? operand->stride : 1);
}

/* The longer side of `c` is cut into bands, because OpenBLAS packs all of the uncut factor again in each
 * share. */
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
    gemm_work work = {.job = job,
                      .shares = (int32_t)kerni_min(kerni_share_count(ctx, products / PRODUCTS_PER_BYTE),
                                                   kerni_min(most_threads, bands))};
    kerni_run_shares(ctx, work.shares, multiply_band, &work);
    kerni_openblas_leave();
    return KERN_OK;
}
