/* The work that the stand-ins for cuBLAS and for rocBLAS share. Matrices are column-major, scalars are read
 * at once, and a product runs in the order of its handle's stream. */
#ifndef KERN_EMULATOR_BLAS_H
#define KERN_EMULATOR_BLAS_H

#include "include/emulator.h"

namespace emulator::blas
{

struct Handle {
    int device;
    void *workspace;
    cudaStream_t stream = nullptr;
    int mode = 0; /* the vendor's options */
};

/* Returns null if the device has no memory. */
Handle *create_handle();
void destroy_handle(Handle *handle);

/* Whether there is a handle. It is a failure to use one while another device is current. */
bool is_usable(const Handle *handle);

enum class Type { f32, f16, bf16, other };

struct Operand {
    const void *data;
    Type type;
    int stride;
    bool is_transposed;
};

/* c = alpha * a * b + beta * c, where c is m x n. */
struct Product {
    int m, n, k;
    const void *alpha, *beta; /* floats */
    Operand a, b, c;
};

enum class Outcome { enqueued, not_supported, invalid_value, failed };
Outcome enqueue_product(const Handle &handle, const Product &product);

} // namespace emulator::blas

#endif
