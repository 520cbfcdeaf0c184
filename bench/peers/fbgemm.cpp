// FBGEMM's way of doing each case, called in C++. A case with several channels is a call for each row, which
// is much faster than QuantizeGroupwise.
#include <cstring>
#include <string_view>

#include <fbgemm/FbgemmConvert.h>
#include <fbgemm/QuantUtils.h>
#include <fbgemm/Utils.h>
#include <torch/headeronly/version.h>

#include "bench/harness/bench.h"

// FBGEMM's conversions and 4-bit bags ignore FBGEMM_ENABLE_INSTRUCTIONS and ask this. The AVX2 adapter loads
// before the library, so it can answer as an AVX2 CPU would.
#ifndef __AVX512F__
bool fbgemm::fbgemmHasAvx512Support() { return false; }
#endif

namespace
{

template <typename T> const T *src_row(const bench_args *a, int64_t row = 0)
{
    return static_cast<const T *>(a->src) + row * a->inner;
}

template <typename T> T *dst_row(const bench_args *a, int64_t row = 0)
{
    return static_cast<T *>(a->dst) + row * a->inner;
}

template <typename Code> fbgemm::TensorQuantizationParams params_of_row(const bench_args *a, int64_t row)
{
    return {a->channel_params.scales[row], a->channel_params.zero_points[row], 8 * sizeof(Code)};
}

void min_max(const bench_args *a)
{
    for (int64_t row = 0; row < a->channels; row++)
        fbgemm::FindMinMax(src_row<float>(a, row), dst_row<float>(a) + row,
                           dst_row<float>(a) + a->channels + row, a->inner);
}

void choose(const bench_args *a)
{
    for (int64_t i = 0; i < a->channels; i++) {
        auto chosen = fbgemm::ChooseQuantizationParams(a->channel_params.scales[i],
                                                       a->channel_params.scales[i], 0, 255);
        dst_row<float>(a)[i] = chosen.scale;
        dst_row<int32_t>(a)[a->channels + i] = chosen.zero_point;
    }
}

template <typename Code, bool legacy = false> void quantize(const bench_args *a)
{
    for (int64_t row = 0; row < a->channels; row++)
        fbgemm::Quantize<Code, legacy>(src_row<float>(a, row), dst_row<Code>(a, row), a->inner,
                                       params_of_row<Code>(a, row));
}

template <typename Code> void dequantize(const bench_args *a)
{
    for (int64_t row = 0; row < a->channels; row++)
        fbgemm::Dequantize<Code>(src_row<Code>(a, row), dst_row<float>(a, row), a->inner,
                                 params_of_row<Code>(a, row));
}

void dynamic(const bench_args *a)
{
    for (int64_t row = 0; row < a->channels; row++) {
        float min = 0, max = 0;
        fbgemm::FindMinMax(src_row<float>(a, row), &min, &max, a->inner);
        auto chosen = fbgemm::ChooseQuantizationParams(min, max, 0, 255);
        chosen.precision = 8;
        fbgemm::Quantize<uint8_t, false>(src_row<float>(a, row), dst_row<uint8_t>(a, row), a->inner, chosen);
    }
}

void fake(const bench_args *a)
{
    for (int64_t row = 0; row < a->channels; row++)
        fbgemm::FusedQuantizeDequantize<uint8_t>(src_row<float>(a, row), dst_row<float>(a, row), a->inner,
                                                 params_of_row<uint8_t>(a, row));
}

void requantize(const bench_args *a)
{
    fbgemm::RequantizationParams params{a->params.scale, 0, 0, {1, a->params.zero_point, 8}};
    fbgemm::Requantize<uint8_t>(src_row<int32_t>(a), dst_row<uint8_t>(a), a->inner, params);
}

void to_f16(const bench_args *a)
{
    fbgemm::FloatToFloat16_simd(src_row<float>(a), dst_row<uint16_t>(a), a->inner);
}
void to_bf16(const bench_args *a)
{
    fbgemm::FloatToBfloat16_simd(src_row<float>(a), dst_row<uint16_t>(a), a->inner);
}
void from_f16(const bench_args *a)
{
    fbgemm::Float16ToFloat_simd(src_row<uint16_t>(a), dst_row<float>(a), a->inner);
}
void from_bf16(const bench_args *a)
{
    fbgemm::Bfloat16ToFloat_simd(src_row<uint16_t>(a), dst_row<float>(a), a->inner);
}

template <typename T> void transpose(const bench_args *a)
{
    fbgemm::transpose_simd<T>(a->channels, a->inner, src_row<T>(a), a->src_stride, dst_row<T>(a),
                              a->dst_stride);
}

template <typename Plain, int bits> void pack(const bench_args *a)
{
    auto cols = static_cast<int>(a->inner);
    if (bits == 8)
        fbgemm::FloatOrHalfToFused8BitRowwiseQuantizedSBFloat(src_row<Plain>(a), a->channels, cols,
                                                              dst_row<uint8_t>(a));
    else
        fbgemm::FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(bits, src_row<Plain>(a), a->channels, cols,
                                                             dst_row<uint8_t>(a));
}

template <typename Plain, int bits> void unpack(const bench_args *a)
{
    auto bytes = static_cast<int>(a->inner * bits / 8 + (bits == 8 ? 8 : 4));
    if (bits == 8)
        fbgemm::Fused8BitRowwiseQuantizedSBFloatToFloatOrHalf(src_row<uint8_t>(a), a->channels, bytes,
                                                              dst_row<Plain>(a));
    else
        fbgemm::FusedNBitRowwiseQuantizedSBHalfToFloatOrHalf(bits, src_row<uint8_t>(a), a->channels, bytes,
                                                             dst_row<Plain>(a));
}

const struct {
    kern_row_format plain, packed;
    bench_fn *pack, *unpack;
} row_pairs[] = {
    {KERN_ROW_F32, KERN_ROW_Q8, pack<float, 8>, unpack<float, 8>},
    {KERN_ROW_F32, KERN_ROW_Q4, pack<float, 4>, unpack<float, 4>},
    {KERN_ROW_F32, KERN_ROW_Q2, pack<float, 2>, unpack<float, 2>},
    {KERN_ROW_F16, KERN_ROW_Q8, pack<uint16_t, 8>, unpack<uint16_t, 8>},
    {KERN_ROW_F16, KERN_ROW_Q4, pack<uint16_t, 4>, unpack<uint16_t, 4>},
};

const struct {
    std::string_view operation;
    kern_dtype src_type, dst_type;
    bench_fn *run;
} operations[] = {
    {"min_max", KERN_F32, KERN_F32, min_max},
    {"choose", KERN_F32, KERN_F32, choose},
    {"quantize", KERN_F32, KERN_U8, quantize<uint8_t>},
    {"quantize", KERN_F32, KERN_I8, quantize<int8_t>},
    {"quantize", KERN_F32, KERN_I32, quantize<int32_t>},
    {"quantize_legacy", KERN_F32, KERN_U8, quantize<uint8_t, true>},
    {"dequantize", KERN_U8, KERN_F32, dequantize<uint8_t>},
    {"dequantize", KERN_I8, KERN_F32, dequantize<int8_t>},
    {"dequantize", KERN_I32, KERN_F32, dequantize<int32_t>},
    {"dynamic", KERN_F32, KERN_U8, dynamic},
    {"fake", KERN_F32, KERN_F32, fake},
    {"requantize", KERN_I32, KERN_U8, requantize},
    {"convert", KERN_F32, KERN_F16, to_f16},
    {"convert", KERN_F32, KERN_BF16, to_bf16},
    {"convert", KERN_F16, KERN_F32, from_f16},
    {"convert", KERN_BF16, KERN_F32, from_bf16},
    {"transpose", KERN_F32, KERN_F32, transpose<float>},
    {"transpose", KERN_F16, KERN_F16, transpose<uint16_t>},
    {"transpose", KERN_U8, KERN_U8, transpose<uint8_t>},
};

} // namespace

extern "C" const char *const bench_fbgemm_version = "torch " TORCH_VERSION;

extern "C" bench_fn *bench_fbgemm_find(const char *operation, const bench_args *args)
{
    for (const auto &pair : row_pairs) {
        if (args->src_format == pair.plain && args->dst_format == pair.packed)
            return pair.pack;
        if (args->src_format == pair.packed && args->dst_format == pair.plain)
            return pair.unpack;
    }
    for (const auto &known : operations)
        if (known.operation == operation && known.src_type == args->src_type &&
            known.dst_type == args->dst_type)
            return known.run;
    return nullptr;
}
