/* A stand-in for cuBLAS's cublasGemmEx and its handles. Matrices are column-major, scalars are read at once,
 * and the product runs in the order of the handle's stream. What would make real results less precise is a
 * failure. */
#include <algorithm>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <library_types.h>

#include "report.h"
#include "runtime.h"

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

struct Handle {
    int device;
    void *workspace;
    cudaStream_t stream = nullptr;
    int math_mode = default_math;
};

/* `rows` x `cols` as it is stored. */
struct Matrix {
    char *data;
    cudaDataType type;
    int64_t ld, rows, cols;

    int64_t size() const { return type == CUDA_R_32F ? 4 : 2; }
    char *at(int64_t row, int64_t col) const { return data + (col * ld + row) * size(); }
    bool is_valid() const
    {
        return ld >= std::max<int64_t>(1, rows) && reinterpret_cast<uintptr_t>(data) % size() == 0;
    }

    template <class Note> void each_column(Note note) const
    {
        for (int64_t col = 0; rows > 0 && col < cols; col++)
            note(at(0, col), rows * size());
    }

    float get(int64_t row, int64_t col) const
    {
        const void *p = at(row, col);
        return type == CUDA_R_32F   ? *static_cast<const float *>(p)
               : type == CUDA_R_16F ? __half2float(*static_cast<const __half *>(p))
                                    : __bfloat162float(*static_cast<const __nv_bfloat16 *>(p));
    }

    void set(int64_t row, int64_t col, float x) const
    {
        void *p = at(row, col);
        if (type == CUDA_R_32F)
            *static_cast<float *>(p) = x;
        else if (type == CUDA_R_16F)
            *static_cast<__half *>(p) = __float2half_rn(x);
        else
            *static_cast<__nv_bfloat16 *>(p) = __float2bfloat16_rn(x);
    }
};

struct Factor {
    Matrix stored;
    bool is_transposed;

    float operator()(int64_t i, int64_t j) const
    {
        return is_transposed ? stored.get(j, i) : stored.get(i, j);
    }
};

/* It is `rows` x `cols` after its operation. */
Factor factor_of(int operation, const void *data, cudaDataType type, int ld, int rows, int cols)
{
    const bool is_transposed = operation != op_n;
    return {{static_cast<char *>(const_cast<void *>(data)), type, ld, is_transposed ? cols : rows,
             is_transposed ? rows : cols},
            is_transposed};
}

void multiply(float alpha, const Factor &a, const Factor &b, int k, float beta, const Matrix &c)
{
    a.stored.each_column(emulator::will_read);
    b.stored.each_column(emulator::will_read);
    if (beta != 0)
        c.each_column(emulator::will_read);
    c.each_column(emulator::will_write);
    for (int64_t j = 0; j < c.cols; j++) {
        for (int64_t i = 0; i < c.rows; i++) {
            float sum = 0;
            for (int64_t l = 0; l < k; l++)
                sum += a(i, l) * b(l, j);
            c.set(i, j, alpha * sum + (beta != 0 ? beta * c.get(i, j) : 0));
        }
    }
}

Status check_handle(const Handle *handle)
{
    if (handle && handle->device != emulator::current_device)
        emulator::fail("a cuBLAS handle of device %d was used with device %d current", handle->device,
                       emulator::current_device);
    return handle ? success : not_initialized;
}

} // namespace

extern "C" {

int cublasCreate_v2(Handle **handle)
{
    void *workspace;
    if (cudaMalloc(&workspace, 256) != cudaSuccess) {
        cudaGetLastError();
        return alloc_failed;
    }
    *handle = new Handle{emulator::current_device, workspace};
    return success;
}

int cublasDestroy_v2(Handle *handle)
{
    if (check_handle(handle) != success)
        return not_initialized;
    cudaFree(handle->workspace);
    delete handle;
    return success;
}

int cublasSetMathMode(Handle *handle, int mode)
{
    if (handle)
        handle->math_mode = mode;
    return check_handle(handle);
}

int cublasSetStream_v2(Handle *handle, cudaStream_t stream)
{
    if (handle)
        handle->stream = stream;
    return check_handle(handle);
}

int cublasGemmEx(Handle *handle, int transa, int transb, int m, int n, int k, const void *alpha,
                 const void *a_data, cudaDataType a_type, int lda, const void *b_data, cudaDataType b_type,
                 int ldb, const void *beta, void *c_data, cudaDataType c_type, int ldc, int compute_type,
                 int algorithm)
{
    if (check_handle(handle) != success)
        return not_initialized;
    if (compute_type != compute_32f ||
        handle->math_mode != (default_math | disallow_reduced_precision_reduction))
        emulator::fail("cuBLAS would not sum in f32 with compute type %d in math mode %d", compute_type,
                       handle->math_mode);
    const bool is_float = a_type == CUDA_R_32F || a_type == CUDA_R_16F || a_type == CUDA_R_16BF;
    if (!is_float || b_type != a_type || (c_type != a_type && c_type != CUDA_R_32F) ||
        algorithm != gemm_default)
        return not_supported;
    const Factor a = factor_of(transa, a_data, a_type, lda, m, k),
                 b = factor_of(transb, b_data, b_type, ldb, k, n);
    const Matrix c = {static_cast<char *>(c_data), c_type, ldc, m, n};
    if (m < 0 || n < 0 || k < 0 || transa < op_n || transa > op_c || transb < op_n || transb > op_c ||
        !alpha || !beta || !a.stored.is_valid() || !b.stored.is_valid() || !c.is_valid())
        return invalid_value;
    const auto work = [=, scale = *static_cast<const float *>(alpha),
                       kept = *static_cast<const float *>(beta)] { multiply(scale, a, b, k, kept, c); };
    return emulator::launch_stand_in(handle->stream, new emulator::TaskOf(work)) == cudaSuccess
               ? success
               : execution_failed;
}

const char *cublasGetStatusString(int status)
{
    return status == alloc_failed    ? "no memory"
           : status == invalid_value ? "an invalid value"
                                     : "another failure";
}
}
