/* A stand-in for rocBLAS's rocblas_gemm_ex and its handles. What would make real results less precise, or
 * differ between runs, is a failure. */
#include "../blas.h"
#include "../report.h"

using namespace emulator::blas;

namespace
{

enum Status {
    success = 0,
    invalid_handle = 1,
    not_implemented = 2,
    invalid_size = 4,
    memory_error = 5,
    internal_error = 6,
    invalid_value = 11
};
enum Operation { none = 111, transpose = 112, conjugate_transpose = 113 };
enum Datatype { f16_r = 150, f32_r = 151, bf16_r = 168 };
enum Mode { atomics_not_allowed = 0, atomics_allowed = 1 };
constexpr int standard_algorithm = 0;

Type type_of(int type)
{
    switch (type) {
    case f32_r: return Type::f32;
    case f16_r: return Type::f16;
    case bf16_r: return Type::bf16;
    default: return Type::other;
    }
}

} // namespace

extern "C" {

int rocblas_create_handle(Handle **handle)
{
    *handle = create_handle();
    if (!*handle)
        return memory_error;
    (*handle)->mode = atomics_allowed;
    return success;
}

int rocblas_destroy_handle(Handle *handle)
{
    if (!is_usable(handle))
        return invalid_handle;
    destroy_handle(handle);
    return success;
}

int rocblas_set_atomics_mode(Handle *handle, int mode)
{
    if (!is_usable(handle))
        return invalid_handle;
    handle->mode = mode;
    return success;
}

int rocblas_set_stream(Handle *handle, hipStream_t stream)
{
    if (!is_usable(handle))
        return invalid_handle;
    handle->stream = stream;
    return success;
}

int rocblas_gemm_ex(Handle *handle, int transa, int transb, int m, int n, int k, const void *alpha,
                    const void *a, int a_type, int lda, const void *b, int b_type, int ldb, const void *beta,
                    const void *c, int c_type, int ldc, void *d, int d_type, int ldd, int compute_type,
                    int algorithm, int32_t solution_index, uint32_t flags)
{
    if (!is_usable(handle))
        return invalid_handle;
    if (compute_type != f32_r || flags != 0)
        emulator::fail("rocBLAS may lose precision with compute type %d and flags %u", compute_type, flags);
    if (handle->mode != atomics_not_allowed)
        emulator::fail("rocBLAS may use atomics, and so give other bits on each run");
    if (d != c || d_type != c_type || ldd != ldc || algorithm != standard_algorithm || solution_index != 0)
        emulator::fail("only rocBLAS's standard algorithm, with its result in place, is emulated");
    if (transa < none || transa > conjugate_transpose || transb < none || transb > conjugate_transpose)
        return invalid_value;
    const Operand left = {a, type_of(a_type), lda, transa != none},
                  right = {b, type_of(b_type), ldb, transb != none}, out = {d, type_of(d_type), ldd, false};
    switch (enqueue_product(*handle, {m, n, k, alpha, beta, left, right, out})) {
    case Outcome::enqueued: return success;
    case Outcome::not_supported: return not_implemented;
    case Outcome::invalid_value: return invalid_size;
    default: return internal_error;
    }
}

const char *rocblas_status_to_string(int status)
{
    return status == memory_error   ? "no memory"
           : status == invalid_size ? "an invalid size"
                                    : "another failure";
}
}
