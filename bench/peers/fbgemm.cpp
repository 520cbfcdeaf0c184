// FBGEMM's way of doing each case, called in C++. A case with several channels is a call for each row, which
// is much faster than QuantizeGroupwise.
#include <cstring>
#include <mutex>
#include <string_view>

#include <fbgemm/FbgemmConvert.h>
#include <fbgemm/QuantUtils.h>
#include <fbgemm/Utils.h>
#include <torch/headeronly/version.h>

#include "shares.h"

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

template <typename From, typename To> int64_t bytes_of(const bench_args *a)
{
    return a->channels * a->inner * int64_t{sizeof(From) + sizeof(To)};
}

// Calls `task(src, dst, count, row)` on each row, or on each thread's part of the only row.
template <typename From, typename To, typename Task> void map_rows(const bench_args *a, Task task)
{
    if (a->channels == 1)
        return in_parts(a, bytes_of<From, To>(a), a->inner, 64, [&](int64_t first, int64_t count) {
            task(src_row<From>(a) + first, dst_row<To>(a) + first, count, 0);
        });
    in_parts(a, bytes_of<From, To>(a), a->channels, 1, [&](int64_t first, int64_t count) {
        for (int64_t row = first; row < first + count; row++)
            task(src_row<From>(a, row), dst_row<To>(a, row), a->inner, row);
    });
}

// Of the only row.
void find_range(const bench_args *a, float *min, float *max)
{
    if (a->threads <= 1)
        return fbgemm::FindMinMax(src_row<float>(a), min, max, a->inner);
    std::mutex merging;
    *min = *max = *src_row<float>(a);
    in_parts(a, 4 * a->inner, a->inner, 64, [&](int64_t first, int64_t count) {
        float least, most;
        fbgemm::FindMinMax(src_row<float>(a) + first, &least, &most, count);
        const std::lock_guard lock(merging);
        *min = std::min(*min, least);
        *max = std::max(*max, most);
    });
}

void min_max(const bench_args *a)
{
    float *min = dst_row<float>(a), *max = min + a->channels;
    if (a->channels == 1)
        return find_range(a, min, max);
    in_parts(a, 4 * a->channels * a->inner, a->channels, 1, [&](int64_t first, int64_t count) {
        for (int64_t row = first; row < first + count; row++)
            fbgemm::FindMinMax(src_row<float>(a, row), min + row, max + row, a->inner);
    });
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
    map_rows<float, Code>(a, [&](const float *src, Code *dst, int64_t count, int64_t row) {
        fbgemm::Quantize<Code, legacy>(src, dst, count, params_of_row<Code>(a, row));
    });
}

template <typename Code> void dequantize(const bench_args *a)
{
    map_rows<Code, float>(a, [&](const Code *src, float *dst, int64_t count, int64_t row) {
        fbgemm::Dequantize<Code>(src, dst, count, params_of_row<Code>(a, row));
    });
}

void dynamic(const bench_args *a)
{
    float whole_min = 0, whole_max = 0;
    if (a->channels == 1)
        find_range(a, &whole_min, &whole_max);
    map_rows<float, uint8_t>(a, [&](const float *src, uint8_t *dst, int64_t count, int64_t) {
        float min = whole_min, max = whole_max;
        if (a->channels > 1)
            fbgemm::FindMinMax(src, &min, &max, count);
        auto chosen = fbgemm::ChooseQuantizationParams(min, max, 0, 255);
        chosen.precision = 8;
        fbgemm::Quantize<uint8_t, false>(src, dst, count, chosen);
    });
}

void fake(const bench_args *a)
{
    map_rows<float, float>(a, [&](const float *src, float *dst, int64_t count, int64_t row) {
        fbgemm::FusedQuantizeDequantize<uint8_t>(src, dst, count, params_of_row<uint8_t>(a, row));
    });
}

void requantize(const bench_args *a)
{
    const fbgemm::RequantizationParams params{a->params.scale, 0, 0, {1, a->params.zero_point, 8}};
    in_parts(a, 5 * a->inner, a->inner, 64, [&](int64_t first, int64_t count) {
        fbgemm::Requantize<uint8_t>(src_row<int32_t>(a) + first, dst_row<uint8_t>(a) + first, count, params);
    });
}

void to_f16(const bench_args *a)
{
    map_rows<float, uint16_t>(
        a, [](auto *src, auto *dst, int64_t n, int64_t) { fbgemm::FloatToFloat16_simd(src, dst, n); });
}
void to_bf16(const bench_args *a)
{
    map_rows<float, uint16_t>(
        a, [](auto *src, auto *dst, int64_t n, int64_t) { fbgemm::FloatToBfloat16_simd(src, dst, n); });
}
void from_f16(const bench_args *a)
{
    map_rows<uint16_t, float>(
        a, [](auto *src, auto *dst, int64_t n, int64_t) { fbgemm::Float16ToFloat_simd(src, dst, n); });
}
void from_bf16(const bench_args *a)
{
    map_rows<uint16_t, float>(
        a, [](auto *src, auto *dst, int64_t n, int64_t) { fbgemm::Bfloat16ToFloat_simd(src, dst, n); });
}

// Threads share the longer side.
template <typename T> void transpose(const bench_args *a)
{
    const bool by_rows = a->channels >= a->inner;
    in_parts(a, bytes_of<T, T>(a), by_rows ? a->channels : a->inner, 64, [&](int64_t first, int64_t count) {
        fbgemm::transpose_simd<T>(by_rows ? count : a->channels, by_rows ? a->inner : count,
                                  src_row<T>(a) + first * (by_rows ? a->src_stride : 1), a->src_stride,
                                  dst_row<T>(a) + first * (by_rows ? 1 : a->dst_stride), a->dst_stride);
    });
}

template <int bits> int packed_bytes(const bench_args *a)
{
    return static_cast<int>(a->inner * bits / 8 + (bits == 8 ? 8 : 4));
}

template <typename Plain, int bits> void pack(const bench_args *a)
{
    const auto cols = static_cast<int>(a->inner);
    in_parts(a, bytes_of<Plain, uint8_t>(a), a->channels, 1, [&](int64_t first, int64_t count) {
        uint8_t *packed = dst_row<uint8_t>(a) + first * packed_bytes<bits>(a);
        if (bits == 8)
            fbgemm::FloatOrHalfToFused8BitRowwiseQuantizedSBFloat(src_row<Plain>(a, first), count, cols,
                                                                  packed);
        else
            fbgemm::FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(bits, src_row<Plain>(a, first), count, cols,
                                                                 packed);
    });
}

template <typename Plain, int bits> void unpack(const bench_args *a)
{
    const int bytes = packed_bytes<bits>(a);
    in_parts(a, bytes_of<uint8_t, Plain>(a), a->channels, 1, [&](int64_t first, int64_t count) {
        const uint8_t *packed = src_row<uint8_t>(a) + first * bytes;
        if (bits == 8)
            fbgemm::Fused8BitRowwiseQuantizedSBFloatToFloatOrHalf(packed, count, bytes,
                                                                  dst_row<Plain>(a, first));
        else
            fbgemm::FusedNBitRowwiseQuantizedSBHalfToFloatOrHalf(bits, packed, count, bytes,
                                                                 dst_row<Plain>(a, first));
    });
}

void pack_q8_f16(const bench_args *a)
{
    in_parts(a, bytes_of<float, uint8_t>(a), a->channels, 1, [&](int64_t first, int64_t count) {
        fbgemm::FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(8, src_row<float>(a, first), count,
                                                             static_cast<int>(a->inner),
                                                             dst_row<uint8_t>(a) + first * (a->inner + 4));
    });
}

void unpack_q8_f16(const bench_args *a)
{
    const auto bytes = static_cast<int>(a->inner + 4);
    in_parts(a, bytes_of<uint8_t, float>(a), a->channels, 1, [&](int64_t first, int64_t count) {
        fbgemm::FusedNBitRowwiseQuantizedSBHalfToFloatOrHalf(8, src_row<uint8_t>(a) + first * bytes, count,
                                                             bytes, dst_row<float>(a, first));
    });
}

const struct {
    kern_row_format plain, packed;
    bench_fn *pack, *unpack;
} row_pairs[] = {
    {KERN_ROW_F32, KERN_ROW_Q8, pack<float, 8>, unpack<float, 8>},
    {KERN_ROW_F32, KERN_ROW_Q4, pack<float, 4>, unpack<float, 4>},
    {KERN_ROW_F32, KERN_ROW_Q2, pack<float, 2>, unpack<float, 2>},
    {KERN_ROW_F32, KERN_ROW_Q8_F16, pack_q8_f16, unpack_q8_f16},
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
