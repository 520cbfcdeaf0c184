#include "blas.h"

#include <algorithm>
#include <cmath>

#include "report.h"
#include "runtime.h"

namespace emulator::blas
{
namespace
{

uint16_t round_to_bf16(float x)
{
    const unsigned bits = __float_as_uint(x);
    return std::isnan(x) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* An operand that is `rows` x `cols` after its transposition. */
struct Matrix : Operand {
    int64_t rows, cols;

    int64_t size() const { return type == Type::f32 ? 4 : 2; }
    int64_t stored_rows() const { return is_transposed ? cols : rows; }
    int64_t stored_cols() const { return is_transposed ? rows : cols; }

    void *stored_at(int64_t row, int64_t col) const
    {
        return static_cast<char *>(const_cast<void *>(data)) + (col * stride + row) * size();
    }
    void *at(int64_t i, int64_t j) const { return is_transposed ? stored_at(j, i) : stored_at(i, j); }

    bool is_valid() const
    {
        return rows >= 0 && cols >= 0 && stride >= std::max<int64_t>(1, stored_rows()) &&
               reinterpret_cast<uintptr_t>(data) % size() == 0;
    }

    template <class Note> void each_column(Note note) const
    {
        for (int64_t col = 0; stored_rows() > 0 && col < stored_cols(); col++)
            note(stored_at(0, col), stored_rows() * size());
    }

    float get(int64_t i, int64_t j) const
    {
        if (type == Type::f32)
            return *static_cast<const float *>(at(i, j));
        const uint16_t bits = *static_cast<const uint16_t *>(at(i, j));
        return type == Type::f16 ? __half2float(__ushort_as_half(bits))
                                 : __uint_as_float(unsigned{bits} << 16);
    }

    void set(int64_t i, int64_t j, float x) const
    {
        if (type == Type::f32)
            *static_cast<float *>(at(i, j)) = x;
        else
            *static_cast<uint16_t *>(at(i, j)) =
                type == Type::f16 ? __half_as_ushort(__float2half_rn(x)) : round_to_bf16(x);
    }
};

void multiply(float alpha, const Matrix &a, const Matrix &b, float beta, const Matrix &c)
{
    a.each_column(will_read);
    b.each_column(will_read);
    if (beta != 0)
        c.each_column(will_read);
    c.each_column(will_write);
    for (int64_t j = 0; j < c.cols; j++) {
        for (int64_t i = 0; i < c.rows; i++) {
            float sum = 0;
            for (int64_t l = 0; l < a.cols; l++)
                sum += a.get(i, l) * b.get(l, j);
            c.set(i, j, alpha * sum + (beta != 0 ? beta * c.get(i, j) : 0));
        }
    }
}

} // namespace

Handle *create_handle()
{
    void *workspace;
    if (cudaMalloc(&workspace, 256) == cudaSuccess)
        return new Handle{current_device, workspace};
    (void)cudaGetLastError();
    return nullptr;
}

void destroy_handle(Handle *handle)
{
    (void)cudaFree(handle->workspace);
    delete handle;
}

bool is_usable(const Handle *handle)
{
    if (handle && handle->device != current_device)
        fail("a BLAS handle of device %d was used with device %d current", handle->device, current_device);
    return handle;
}

Outcome enqueue_product(const Handle &handle, const Product &product)
{
    const Matrix a = {product.a, product.m, product.k}, b = {product.b, product.k, product.n},
                 c = {product.c, product.m, product.n};
    if (a.type == Type::other || b.type != a.type || (c.type != a.type && c.type != Type::f32))
        return Outcome::not_supported;
    if (!product.alpha || !product.beta || !a.is_valid() || !b.is_valid() || !c.is_valid())
        return Outcome::invalid_value;
    const auto work = [=, alpha = *static_cast<const float *>(product.alpha),
                       beta = *static_cast<const float *>(product.beta)] {
        if (is_hip) /* rocBLAS may keep partial sums in its handle's one workspace */
            will_write(handle.workspace, 1);
        multiply(alpha, a, b, beta, c);
    };
    return launch_stand_in(handle.stream, new TaskOf(work)) == cudaSuccess ? Outcome::enqueued
                                                                           : Outcome::failed;
}

} // namespace emulator::blas
