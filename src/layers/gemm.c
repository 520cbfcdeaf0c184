/* kern_gemm(), the float matrix product that each device hands to its BLAS. */
#include "cpu/layers/blas/drivers.h"
#include "entry/arguments.h"
#include "kern/matrix.h"
#include "profile/logged_call.h"

/* Checks a matrix argument and describes it as an operand. Beyond kern's own rules, BLAS needs aligned
 * elements and sizes of 32 bits. */
static kern_status read_operand(kern_context *ctx, const kern_rows *theirs, kerni_array *extent,
                                kerni_operand *operand)
{
    kern_rows m;
    KERNI_TRY(kerni_read_matrix(theirs, !kerni_on_cpu(ctx), &m, extent));
    const int64_t size = kerni_dtype_size((kern_dtype)m.format),
                  stride = m.count > 1 ? m.stride_bytes : m.dim * size;
    if (((uintptr_t)m.data | (uintptr_t)stride) % size != 0)
        return KERNI_FAIL(KERN_UNSUPPORTED,
                          "%s->data and %s->stride_bytes must be multiples of %" PRId64 " for BLAS",
                          extent->name, extent->name, size);
    if (kerni_max(m.count, stride / size) > INT32_MAX)
        return KERNI_FAIL(KERN_UNSUPPORTED,
                          "%s has %" PRId64 " rows at a stride of %" PRId64
                          " elements, but BLAS takes under 2^31 of each",
                          extent->name, m.count, stride / size);
    *operand =
        (kerni_operand){.type = (kern_dtype)m.format, .data = m.data, .stride = (int32_t)(stride / size)};
    return KERN_OK;
}

kern_status kern_gemm(kern_context *ctx, kern_transposed transposed, float alpha, const kern_rows *a,
                      const kern_rows *b, float beta, const kern_rows *c)
{
    KERNI_LOG(kern_gemm, ctx, transposed, alpha, a, b, beta, c);
    KERNI_REQUIRE_ENUM("transposed", transposed, KERN_TRANSPOSED_BOTH);
    kerni_gemm_job job = {.alpha = alpha, .beta = beta};
    kerni_array a_extent = {.name = "a"}, b_extent = {.name = "b"}, c_extent = {.name = "c"};
    KERNI_TRY(read_operand(ctx, a, &a_extent, &job.a));
    KERNI_TRY(read_operand(ctx, b, &b_extent, &job.b));
    KERNI_TRY(read_operand(ctx, c, &c_extent, &job.c));
    if (job.b.type != job.a.type || (job.c.type != job.a.type && job.c.type != KERN_F32))
        return KERNI_FAIL(
            KERN_UNSUPPORTED, "a and b must have one format, and c that or f32, not %s, %s and %s",
            kerni_dtype_name(job.a.type), kerni_dtype_name(job.b.type), kerni_dtype_name(job.c.type));

    job.a.is_transposed = transposed & KERN_TRANSPOSED_A;
    job.b.is_transposed = transposed & KERN_TRANSPOSED_B;
    job.m = (int32_t)(job.a.is_transposed ? a->dim : a->count);
    job.k = (int32_t)(job.a.is_transposed ? a->count : a->dim);
    job.n = (int32_t)(job.b.is_transposed ? b->count : b->dim);
    KERNI_TRY(job.b.is_transposed ? kerni_check_size("b", b, job.n, job.k)
                                  : kerni_check_size("b", b, job.k, job.n));
    KERNI_TRY(kerni_check_size("c", c, job.m, job.n));
    const kerni_array arrays[] = {c_extent, a_extent, b_extent};
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    return job.m > 0 ? KERNI_KERNEL(ctx, gemm)(ctx, &job) : KERN_OK;
}
