/* Hands products to cuBLAS, whose header the build does not need. */
#include "gpu/operations.cuh"

extern "C" {
#include "runtime/loader.h"
#include "runtime/os.h"
}

namespace kerni
{
namespace
{

/* The values of cublasStatus_t, cublasOperation_t, cublasComputeType_t, cublasGemmAlgo_t and cublasMath_t. */
constexpr int SUCCESS = 0, ALLOC_FAILED = 3, ARCH_MISMATCH = 8, NOT_SUPPORTED = 15;
constexpr int AS_IS = 0, TRANSPOSED = 1;
constexpr int COMPUTE_32F = 68, ANY_ALGORITHM = -1;

/* Without this math mode, cuBLAS may add the parts of a long sum in the output's type. The mode also leaves
 * TF32 off. */
constexpr int DISALLOW_REDUCED_PRECISION_REDUCTION = 16;

/* The loader fills these in, in the order of `symbols`. */
struct {
    int (*create)(void **handle);
    int (*destroy)(void *handle);
    int (*set_math_mode)(void *handle, int mode);
    int (*set_stream)(void *handle, cudaStream_t stream);
    int (*gemm)(void *handle, int a_operation, int b_operation, int m, int n, int k, const void *alpha,
                const void *a, cudaDataType a_type, int a_stride, const void *b, cudaDataType b_type,
                int b_stride, const void *beta, void *c, cudaDataType c_type, int c_stride, int compute_type,
                int algorithm);
    const char *(*describe)(int status);
} cublas;

const char *const files[] = {"", CUDART_VERSION >= 13000 ? "libcublas.so.13" : "libcublas.so.12",
                             "libcublas.so.12", "libcublas.so", nullptr};
const char *const symbols[] = {"cublasCreate_v2",
                               "cublasDestroy_v2",
                               "cublasSetMathMode",
                               "cublasSetStream_v2",
                               "cublasGemmEx",
                               "cublasGetStatusString",
                               nullptr};
kerni_library library = {"KERN_CUBLAS", files, symbols, nullptr, {}};
bool is_loaded;

kern_status check_blas(int status, const char *doing)
{
    if (status == SUCCESS)
        return KERN_OK;
    return KERNI_FAIL(status == ALLOC_FAILED                               ? KERN_OUT_OF_MEMORY
                      : status == ARCH_MISMATCH || status == NOT_SUPPORTED ? KERN_UNSUPPORTED
                                                                           : KERN_DEVICE_ERROR,
                      "cuBLAS failed while %s: %s", doing, cublas.describe(status));
}

kern_status open_blas(context *ctx)
{
    static kerni_once once;
    kerni_call_once(&once, [] { is_loaded = kerni_load(&library, &cublas) != nullptr; });
    if (!is_loaded)
        return KERNI_FAIL(KERN_UNSUPPORTED, "kern_gemm cannot use cuBLAS: %s", library.failure);
    if (is_captured(ctx->stream))
        return KERNI_FAIL(KERN_UNSUPPORTED,
                          "cannot start cuBLAS while a graph is being captured: make the call once before");
    void *handle;
    KERNI_TRY(check_blas(cublas.create(&handle), "starting"));
    ctx->blas = handle;
    const kern_status status = check_blas(cublas.set_math_mode(handle, DISALLOW_REDUCED_PRECISION_REDUCTION),
                                          "choosing its precision");
    if (status != KERN_OK)
        close_blas(ctx);
    return status;
}

cudaDataType type_of(const kerni_operand &x)
{
    return x.type == KERN_F32 ? CUDA_R_32F : x.type == KERN_F16 ? CUDA_R_16F : CUDA_R_16BF;
}

int operation_of(const kerni_operand &x) { return x.is_transposed ? TRANSPOSED : AS_IS; }

} // namespace

void close_blas(context *ctx)
{
    if (ctx->blas)
        cublas.destroy(ctx->blas);
    ctx->blas = nullptr;
}

/* cuBLAS is column-major, and so sees the transpose of each matrix. The transpose of a * b is b' * a'. */
kern_status gemm(context *ctx, const kerni_gemm_job *job)
{
    if (!ctx->blas)
        KERNI_TRY(open_blas(ctx));
    KERNI_TRY(check_blas(cublas.set_stream(ctx->blas, ctx->stream), "choosing the stream"));
    const kerni_operand &a = job->a, &b = job->b, &c = job->c;
    return check_blas(cublas.gemm(ctx->blas, operation_of(b), operation_of(a), job->n, job->m, job->k,
                                  &job->alpha, b.data, type_of(b), b.stride, a.data, type_of(a), a.stride,
                                  &job->beta, c.data, type_of(c), c.stride, COMPUTE_32F, ANY_ALGORITHM),
                      "multiplying");
}

} // namespace kerni
