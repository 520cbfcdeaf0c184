/* For one row, a loop that reads the weights' bytes. For more, one that issues the multiply-adds on registers
 * alone, with the best instructions of the machine that built it. */
#if defined(__AVX512BW__)
#define KERNI_TIER_avx512
#elif defined(__AVX2__)
#define KERNI_TIER_avx2
#elif defined(__aarch64__)
#define KERNI_TIER_neon
#endif
#include "cpu/vec/dot.h"

#include "bench/harness/harness.h"
#include "gemm.h"

#if defined(__AVX512VNNI__) || defined(__ARM_FEATURE_DOTPROD)
enum { DEPTH = 4 };
#else
enum { DEPTH = 2 };
#endif
enum { SUMS = 12 };

KERNI_INLINE uint8_t issue(bool has_codes, const bench_args *a, int64_t count)
{
    const vint x = vint_load(a->layer->weights);
    vint sums[SUMS];
    UNROLL
    for (int i = 0; i < SUMS; i++)
        sums[i] = vf32_bits(vf32_splat((float)i));
    const vint zero = vint_and(x, vint_splat((int32_t)(a->turn >> 62))); /* which the compiler cannot know */
    for (int64_t left = count / (VEC_LANES * (has_codes ? DEPTH : 1)); left > 0; left -= SUMS) {
        UNROLL
        for (int i = 0; i < SUMS; i++)
            sums[i] =
                !has_codes
                    ? vf32_bits(vf32_fma(vf32_from_bits(zero), vf32_from_bits(x), vf32_from_bits(sums[i])))
                : DEPTH == 4 ? vint_dot_quads(sums[i], x, x)
                             : vint_dot_pairs(sums[i], x, x);
    }
    UNROLL
    for (int i = 1; i < SUMS; i++)
        sums[0] = vint_xor(sums[0], sums[i]);
    return (uint8_t)vint_first(sums[0]);
}

uint8_t bench_issue_products(const bench_args *args, kern_dtype weight_type, int64_t count)
{
    return weight_type == KERN_I8 ? issue(true, args, count) : issue(false, args, count);
}

void bench_gemm_ceiling(const bench_case *c, const bench_args *args, int variant)
{
    if (args->outer == 1) {
        bench_args weights = *args;
        weights.src = args->layer->weights;
        const bench_case reading = {
            .reduces = true, .read_bytes = args->channels * args->inner * bench_size_of(args->weight_type)};
        bench_ceiling(&reading, &weights, variant);
    } else {
        *(uint8_t *)args->dst =
            bench_issue_products(args, c->args.weight_type, args->outer * args->channels * args->inner);
    }
}
