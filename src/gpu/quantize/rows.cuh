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

    /* Where the codes from `col` on are, and how many bytes of a run there are, with the padding. */
    __device__ char *codes(int64_t row, int64_t col) const
    {
        return kerni_row(this, row) + layout.elements + col / RUN * traits.bits;
    }
    __device__ int code_bytes(int64_t col) const
    {
        return up_to(traits.bits, layout.element_bytes - col / RUN * traits.bits);
    }
};

/* Whether every value that a scale and a bias allow to codes of so many `bits` is finite in type `to`. */
DEVICE bool affine_header_fits(int bits, kern_dtype to, float scale, float bias)
{
    const float limit = kerni_overflowing(to);
    return fabsf(bias) < limit && fabsf(__fmaf_rn((float)kerni_top_code(bits), scale, bias)) < limit;
}

/* Whether convert_aligned_rows() takes a job. It packs and unpacks integer codes that fill whole words, from
 * and to aligned rows. It notes a bad row as bad data of kind 0. */
bool can_convert_aligned_rows(const kerni_rows_job &job);
kern_status convert_aligned_rows(context *ctx, const kerni_rows_job &job);

} // namespace kerni

#endif
