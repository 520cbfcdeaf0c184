/* Hands products to the vendor's BLAS, which is loaded on first use. */
#include "gpu/operations.cuh"

#include KERNI_BLAS_LIBRARY

extern "C" {
#include "runtime/loader.h"
#include "runtime/os.h"
}

namespace kerni
{
namespace
{

vendor::blas blas;
kerni_library library = {vendor::blas::VARIABLE, vendor::blas::FILES, vendor::blas::SYMBOLS, nullptr, {}};
bool is_loaded;

kern_status check_blas(int result, const char *doing)
{
    const kern_status status = vendor::blas::status_of(result);
    if (status == KERN_OK)
        return KERN_OK;
    return KERNI_FAIL(status, "%s failed while %s: %s", vendor::blas::NAME, doing, blas.describe(result));
}

kern_status open_blas(context *ctx)
{
    static kerni_once once;
    kerni_call_once(&once, [] { is_loaded = kerni_load(&library, &blas) != nullptr; });
    if (!is_loaded)
        return KERNI_FAIL(KERN_UNSUPPORTED, "kern_gemm cannot use %s: %s", vendor::blas::NAME,
                          library.failure);
    if (is_captured(ctx->stream))
        return KERNI_FAIL(KERN_UNSUPPORTED,
                          "cannot start %s while a graph is being captured: make the call once before",
                          vendor::blas::NAME);
    void *handle;
    KERNI_TRY(check_blas(blas.create(&handle), "starting"));
    ctx->blas = handle;
    const kern_status status = check_blas(blas.configure(handle), "choosing its precision");
    if (status != KERN_OK)
        close_blas(ctx);
    return status;
}

} // namespace

void close_blas(context *ctx)
{
    if (ctx->blas)
        blas.destroy(ctx->blas);
    ctx->blas = nullptr;
}

/* A BLAS is column-major, and so sees the transpose of each matrix. The transpose of a * b is b' * a'. */
kern_status gemm(context *ctx, const kerni_gemm_job *job)
{
    if (!ctx->blas)
        KERNI_TRY(open_blas(ctx));
    KERNI_TRY(check_blas(blas.set_stream(ctx->blas, ctx->stream), "choosing the stream"));
    kerni_gemm_job transposed = *job;
    transposed.a = job->b, transposed.b = job->a;
    transposed.m = job->n, transposed.n = job->m;
    return check_blas(blas.multiply(ctx->blas, transposed), "multiplying");
}

} // namespace kerni
