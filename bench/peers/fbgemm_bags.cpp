// FBGEMM's generated embedding kernels, called once for each table.
#include <string_view>

#include <fbgemm/FbgemmEmbedding.h>

#include "bench/embedding/traffic.h"
#include "shares.h"

namespace
{

template <typename In, typename Index, typename Out>
auto generate(const bench_traffic &t, int64_t dim, int prefetch)
{
    const kern_row_format format = t.format;
    const bool mean = t.pooling == KERN_POOL_MEAN, header_last = format < KERN_ROW_TBE_Q8;
    const int bits = format == KERN_ROW_Q4 || format == KERN_ROW_TBE_Q4 ? 4 : format == KERN_ROW_Q2 ? 2 : 0;
    const int64_t out_stride = t.pooling == KERN_POOL_NONE || t.varies_batch ? dim : t.width, dense = -1;
    if constexpr (sizeof(In) == 1)
        if (bits != 0)
            return fbgemm::GenerateEmbeddingSpMDMNBitWithStrides<Index, Index, Out>(
                bits, dim, t.is_weighted, mean, prefetch, false, true, out_stride, dense, header_last);
    return fbgemm::GenerateEmbeddingSpMDMWithStrides<In, Index, Index, Out>(
        dim, t.is_weighted, mean, prefetch, false, true, out_stride, dense, header_last, false, false,
        format == KERN_ROW_BF16);
}

// Each case starts at turn 0, with the comparison of outputs. Unpooled cases run as bags of one, for which
// FBGEMM has faster kernels. Each thread takes its part of every table's bags, as fbgemm_gpu's threads do.
template <typename In, typename Index, typename Out, int prefetch> void bags(const bench_args *a)
{
    const bench_traffic &t = *a->traffic;
    static decltype(generate<In, Index, Out>(t, 0, prefetch)) kernels[BENCH_MOST_TABLES];
    for (int64_t i = 0; a->turn == 0 && i < t.table_count; i++)
        kernels[i] = generate<In, Index, Out>(t, t.shapes[i].dim, prefetch);
    const bench_batch_arrays &arrays = *bench_batch_of_turn(a);
    const int64_t bytes =
        a->threads > 1 ? t.lookups * (t.width / t.table_count * int64_t{sizeof(In)} + 64) : 0;
    const auto look_up = [&](int64_t table, const Index *offsets, int64_t count, Out *out) {
        const kern_rows &rows = t.tables[table].rows;
        kernels[table](count, offsets[count] - offsets[0], rows.count, static_cast<const In *>(rows.data),
                       static_cast<const Index *>(arrays.indices) + offsets[0], offsets,
                       t.sample_weights ? t.sample_weights + offsets[0] : nullptr, out);
    };
    if (t.varies_batch)
        return in_shares(a, 2 * bytes, [&](int64_t share, int64_t shares) {
            const auto *offsets = static_cast<const Index *>(arrays.offsets);
            auto *out = static_cast<Out *>(t.out);
            for (int64_t i = 0; i < t.table_count; i++) {
                const int64_t batch = t.feature_batches[i], first = batch * share / shares;
                look_up(i, offsets + first, batch * (share + 1) / shares - first,
                        out + first * t.shapes[i].dim);
                offsets += batch;
                out += batch * t.shapes[i].dim;
            }
        });
    in_parts(a, 2 * bytes, t.batch, 1, [&](int64_t first, int64_t count) {
        const auto *offsets = static_cast<const Index *>(arrays.offsets) + first;
        const bool pools = t.pooling != KERN_POOL_NONE;
        auto *out = static_cast<Out *>(t.out) + first * (pools ? t.width : t.shapes->dim);
        for (int64_t i = 0; i < t.table_count; i++, offsets += t.batch) {
            look_up(i, offsets, count, out);
            out += pools ? t.shapes[i].dim : t.batch * t.shapes[i].dim;
        }
    });
}

template <typename In, int prefetch> bench_fn *by_output(const bench_args *a)
{
    if (a->dst_type != KERN_F32)
        return bags<In, int32_t, uint16_t, prefetch>;
    return a->traffic->index_type == KERN_I32 ? bags<In, int32_t, float, prefetch>
                                              : bags<In, int64_t, float, prefetch>;
}

template <int prefetch> bench_fn *by_format(const bench_args *a)
{
    switch (a->traffic->format) {
    case KERN_ROW_F32: return by_output<float, prefetch>(a);
    case KERN_ROW_F16:
    case KERN_ROW_BF16: return by_output<uint16_t, prefetch>(a);
    case KERN_ROW_HFP8_E4M3:               // its FP8 bags take another format
    case KERN_ROW_TBE_FP8: return nullptr; // bench/python times its lookups of these
    default: return by_output<uint8_t, prefetch>(a);
    }
}

} // namespace

extern "C" bench_fn *bench_fbgemm_find_bags(const char *operation, const bench_args *args)
{
    return std::string_view(operation) == "bags_far" ? by_format<64>(args) : by_format<16>(args);
}
