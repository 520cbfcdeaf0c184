// FBGEMM's generated embedding kernels, called once for each table.
#include <string_view>

#include <fbgemm/FbgemmEmbedding.h>

#include "bench/embedding/lookups.h"

namespace
{

template <typename In, typename Index, typename Out> auto generate(const bench_args *a, int prefetch)
{
    const kern_row_format format = a->src_format;
    const bool mean = a->bags.pooling == KERN_POOL_MEAN, header_last = format < KERN_ROW_TBE_Q8;
    const int bits = format == KERN_ROW_Q4 || format == KERN_ROW_TBE_Q4 ? 4 : format == KERN_ROW_Q2 ? 2 : 0;
    const int64_t out_stride = a->outer * a->inner, in_stride = a->src_stride / int64_t{sizeof(In)};
    if constexpr (sizeof(In) == 1)
        if (bits != 0)
            return fbgemm::GenerateEmbeddingSpMDMNBitWithStrides<Index, Index, Out>(
                bits, a->inner, a->bags.weighted, mean, prefetch, false, true, out_stride, in_stride,
                header_last);
    return fbgemm::GenerateEmbeddingSpMDMWithStrides<In, Index, Index, Out>(
        a->inner, a->bags.weighted, mean, prefetch, false, true, out_stride, in_stride, header_last, false,
        false, format == KERN_ROW_BF16);
}

// Each case starts at turn 0, with the comparison of outputs. Unpooled cases run as bags of one, for which
// FBGEMM has faster kernels.
template <typename In, typename Index, typename Out, int prefetch> void bags(const bench_args *a)
{
    static decltype(generate<In, Index, Out>(a, prefetch)) kernel;
    if (a->turn == 0)
        kernel = generate<In, Index, Out>(a, prefetch);
    for (int64_t t = 0; t < a->outer; t++)
        kernel(a->bags.batch, bench_lookups_per_table(a), a->channels,
               reinterpret_cast<const In *>(bench_table(a, t)),
               static_cast<const Index *>(bench_indices(a, t)), static_cast<const Index *>(a->bags.offsets),
               a->bags.sample_weights, static_cast<Out *>(a->bags.out) + t * a->inner);
}

template <typename In, int prefetch> bench_fn *by_output(const bench_args *a)
{
    if (a->dst_type != KERN_F32)
        return bags<In, int32_t, uint16_t, prefetch>;
    return a->bags.index_type == KERN_I32 ? bags<In, int32_t, float, prefetch>
                                          : bags<In, int64_t, float, prefetch>;
}

template <int prefetch> bench_fn *by_format(const bench_args *a)
{
    switch (a->src_format) {
    case KERN_ROW_F32: return by_output<float, prefetch>(a);
    case KERN_ROW_F16:
    case KERN_ROW_BF16: return by_output<uint16_t, prefetch>(a);
    case KERN_ROW_HFP8_E4M3: return nullptr; // its FP8 bags take another format
    default: return by_output<uint8_t, prefetch>(a);
    }
}

} // namespace

extern "C" bench_fn *bench_fbgemm_find_bags(const char *operation, const bench_args *args)
{
    if (args->bags.lopsided)
        return nullptr;
    return std::string_view(operation) == "bags_far" ? by_format<64>(args) : by_format<16>(args);
}
