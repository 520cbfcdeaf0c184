/* A stand-in for cuBLAS's cublasGemmEx and its handles. What would make real results less precise is a
 * failure. */
#include <library_types.h>

#include "../blas.h"
#include "../report.h"

using namespace emulator::blas;

namespace
{

enum Status {
    success = 0,
    not_initialized = 1,
    alloc_failed = 3,
    invalid_value = 7,
    execution_failed = 13,
    not_supported = 15
};
enum Operation { op_n = 0, op_t = 1, op_c = 2 };
constexpr int compute_32f = 68, gemm_default = -1;
constexpr int default_math = 0, disallow_reduced_precision_reduction = 16;

Type type_of(cudaDataType type)
{
    switch (type) {
    case CUDA_R_32F: return Type::f32;
    case CUDA_R_16F: return Type::f16;
    case CUDA_R_16BF: return Type::bf16;
    default: return Type::other;
    }
}

} // namespace

extern "C" {

int cublasCreate_v2(Handle **handle)
{
    *handle = create_handle();
    return *handle ? success : alloc_failed;
}

int cublasDestroy_v2(Handle *handle)
{
    if (!is_usable(handle))
        return not_initialized;
    destroy_handle(handle);
    return success;
}

int cublasSetMathMode(Handle *handle, int mode)
{
    if (!is_usable(handle))
        return not_initialized;
    handle->mode = mode;
    return success;
}

int cublasSetStream_v2(Handle *handle, cudaStream_t stream)
{
    if (!is_usable(handle))
        return not_initialized;
    handle->stream = stream;
    return success;
}

int cublasGemmEx(Handle *handle, int transa, int transb, int m, int n, int k, const void *alpha,
                 const void *a, cudaDataType a_type, int lda, const void *b, cudaDataType b_type, int ldb,
                 const void *beta, void *c, cudaDataType c_type, int ldc, int compute_type, int algorithm)
{
    if (!is_usable(handle))
        return not_initialized;
    if (compute_type != compute_32f || handle->mode != (default_math | disallow_reduced_precision_reduction))
        emulator::fail("cuBLAS would not sum in f32 with compute type %d in math mode %d", compute_type,
                       handle->mode);
    if (algorithm != gemm_default)
        return not_supported;
    if (transa < op_n || transa > op_c || transb < op_n || transb > op_c)
        return invalid_value;
    const Operand left = {a, type_of(a_type), lda, transa != op_n},
                  right = {b, type_of(b_type), ldb, transb != op_n}, out = {c, type_of(c_type), ldc, false};
    switch (enqueue_product(*handle, {m, n, k, alpha, beta, left, right, out})) {
    case Outcome::enqueued: return success;
    case Outcome::not_supported: return not_supported;
    case Outcome::invalid_value: return invalid_value;
    default: return execution_failed;
    }
}

const char *cublasGetStatusString(int status)
{
    return status == alloc_failed    ? "no memory"
           : status == invalid_value ? "an invalid value"
                                     : "another failure";
}
}
