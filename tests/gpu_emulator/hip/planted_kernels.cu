/* Kernels on which check_kernels.py proves its checks. With kern's options they must pass them all. With
 * BUG=1, and options that allow inexact arithmetic, each must fail the check that is meant for it. */
#include "gpu/formulas.cuh"

namespace kerni
{

enum class element { F32, F16, Q8 };
template <int IN_FLIGHT, int LANE_BYTES, int RESIDENT_BLOCKS> struct variant;

/* The compiler cannot merge volatile loads. */
template <int BYTES, typename Piece> DEVICE uint32_t load_bytes(const char *p, bool in_pieces)
{
    uint32_t mixed = 0;
    if (in_pieces) {
        for (int i = 0; i < BYTES / (int)sizeof(Piece); i++)
            mixed += reinterpret_cast<const volatile Piece *>(p)[i];
    } else {
        for (uint32_t word : load_aligned<BYTES>(p).words)
            mixed += word;
    }
    return mixed;
}

template <element E, typename Variant, bool ALIGNED, bool CACHED>
__global__ void forward_kernel(const char *rows, uint32_t *out)
{
    using piece = std::conditional_t<E == element::Q8, uint8_t, uint16_t>;
    constexpr int BYTES = E == element::Q8 ? 4 : 16;
    out[threadIdx.x] = load_bytes<BYTES, piece>(rows + BYTES * threadIdx.x, BUG && E != element::F32);
}
template __global__ void forward_kernel<element::F32, variant<1, 16, 1>, true, false>(const char *,
                                                                                      uint32_t *);
template __global__ void forward_kernel<element::F16, variant<1, 16, 1>, true, false>(const char *,
                                                                                      uint32_t *);
template __global__ void forward_kernel<element::Q8, variant<1, 4, 1>, true, false>(const char *, uint32_t *);

__global__ void pack_aligned_kernel(const char *rows, uint32_t *out)
{
    out[threadIdx.x] = load_bytes<64, uint32_t>(rows + 64 * threadIdx.x, BUG);
}

__global__ void indexed_array(const int *at, int *out)
{
    int own[256] = {};
    own[BUG ? at[threadIdx.x] : 0] = 1;
    out[threadIdx.x] = own[BUG ? at[0] : 0];
}

__global__ void native_square_root(float *x)
{
    x[threadIdx.x] = BUG ? __fsqrt_rn(x[threadIdx.x]) : vf32_sqrt(x[threadIdx.x]);
}

DEVICE float divide(float x, float y) { return BUG ? x * __builtin_amdgcn_rcpf(y) : vf32_div(x, y); }

__global__ void square_root(float *x) { x[threadIdx.x] = vf32_sqrt(x[threadIdx.x]); }
__global__ void quotient(float *x, float y) { x[threadIdx.x] = divide(x[threadIdx.x], y); }
__global__ void mean(float *x, const int *n)
{
    x[threadIdx.x] = divide(x[threadIdx.x], (float)n[threadIdx.x]);
}
__global__ void integer_quotient(int64_t *x, int64_t y) { x[threadIdx.x] /= y; }

__global__ void multiply_then_add(float *x, float y)
{
    x[threadIdx.x] = vf32_add(vf32_mul(x[threadIdx.x], y), 3);
}

/* HIP's own conversion, unlike the platform header's, merges with the FMA. */
__global__ void fma_then_narrow(const float *x, float y, uint16_t *out)
{
    const float sum = vf32_fma(x[threadIdx.x], y, y);
    out[threadIdx.x] = BUG ? __half_as_ushort(::__float2half_rn(sum)) : narrow(KERN_F16, sum);
}

} // namespace kerni
