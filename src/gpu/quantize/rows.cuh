/* What the kernels that convert rows share. */
#ifndef KERNI_GPU_QUANTIZE_ROWS_CUH
#define KERNI_GPU_QUANTIZE_ROWS_CUH

#include "gpu/access.cuh"
#include "gpu/quantize/parts.cuh"

namespace kerni
{

/* One side of a conversion. */
struct side : kern_rows {
    kerni_row_traits traits;
    kerni_row_layout layout;

    explicit side(const kern_rows &rows)
        : kern_rows(rows), traits(*kerni_traits(format)), layout(kerni_layout(format, dim))
    {
    }

    __device__ char *header(int64_t row) const { return kerni_row(this, row) + layout.header; }

    /* The address of the chunk of codes that starts at `col`, and its bytes, the row's padding included. A
     * whole chunk has as many bytes as a code has bits. */
    __device__ char *codes(int64_t row, int64_t col) const
    {
        return kerni_row(this, row) + layout.elements + col / CHUNK * traits.bits;
    }
    __device__ int code_bytes(int64_t col) const
    {
        return up_to(traits.bits, layout.element_bytes - col / CHUNK * traits.bits);
    }
};

/* Whether every value that a scale and a bias allow to codes of `bits` bits is finite in type `to`. */
DEVICE bool affine_header_fits(int bits, kern_dtype to, float scale, float bias)
{
    const float limit = kerni_overflowing(to);
    return fabsf(bias) < limit && fabsf(__fmaf_rn((float)kerni_top_code(bits), scale, bias)) < limit;
}

/* Whether convert_aligned_rows() takes a job. It packs and unpacks integer codes that fill whole words, from
 * and to aligned rows. It notes the number of a bad row. */
bool can_convert_aligned_rows(const kerni_rows_job &job);
kern_status convert_aligned_rows(context *ctx, const kerni_rows_job &job);

} // namespace kerni

#endif
