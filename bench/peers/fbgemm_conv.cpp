// FBGEMM's convolutions, called as PyTorch calls them, but with the buffers and multipliers made beforehand.
// Each case starts at turn 0, with the comparison of outputs; the weights are packed then.
#include <memory>
#include <string_view>

#include <fbgemm/Fbgemm.h>

#include "conv_input.h"

namespace
{
using namespace fbgemm;
constexpr auto PER_OUTPUT = QuantizationGranularity::OUT_CHANNEL;

// PyTorch gives a convolution every thread, however short it is.
constexpr int64_t WORK_FOR_ALL_THREADS = INT64_MAX;

// As in PyTorch, an image of one axis is one of two axes with a height of 1.
template <int AXES> conv_param_t<AXES> shape_of(const bench_conv &conv)
{
    const kern_windows &w = conv.windows;
    const auto ones = array_of_ones<AXES>();
    auto lengths = ones, taps = ones, strides = ones;
    std::array<int, 2 * AXES> padding{};
    for (int from = 0, to = AXES - w.axis_count; to < AXES; from++, to++) {
        lengths[to] = w.axes[from].length;
        taps[to] = w.axes[from].taps;
        strides[to] = w.axes[from].stride;
        padding[to] = w.axes[from].padding_before;
        padding[AXES + to] = w.axes[from].padding_after;
    }
    return conv_param_t<AXES>(w.samples, w.channels, conv.outputs, lengths, conv.groups, taps, strides,
                              padding, ones, {}, w.mode == KERN_WINDOWS_TRANSPOSED);
}

template <int AXES> struct packed_layer {
    conv_param_t<AXES> shape;
    PackWeightsForConv<AXES> weights;
    conv_input input;
    std::vector<int32_t> zeros, accumulators;
    std::vector<float> products, multipliers;

    explicit packed_layer(const bench_args *a)
        : shape(shape_of<AXES>(*a->conv)), weights(shape, static_cast<const int8_t *>(a->layer->weights)),
          input(a), zeros(shape.OC), accumulators(a->conv->dst_count)
    {
        for (int j = 0; j < shape.OC; j++) {
            products.push_back(a->layer->src_scale * a->layer->scales[j]);
            multipliers.push_back(products[j] / a->layer->dst_scale);
        }
    }
};

template <int AXES> packed_layer<AXES> &layer_for(const bench_args *a)
{
    static std::unique_ptr<packed_layer<AXES>> packed;
    if (a->turn == 0)
        packed = std::make_unique<packed_layer<AXES>>(a);
    return *packed;
}

template <int AXES> void integer(const bench_args *a)
{
    packed_layer<AXES> &p = layer_for<AXES>(a);
    in_shares(a, WORK_FOR_ALL_THREADS, [&](int share, int shares) {
        DoNothing<> nothing;
        ReQuantizeOutput<true, PER_OUTPUT, float> finish(
            nothing, p.multipliers.data(), 0, p.input.zero_point, p.zeros.data(), nullptr,
            p.input.weight_sums.data(), a->layer->bias, p.shape.OC, p.shape.G, p.products.data());
        fbgemmConv(p.shape, p.input.codes, p.weights, static_cast<uint8_t *>(a->dst), p.accumulators.data(),
                   finish, share, shares);
    });
}

// fbgemmConv() gives only codes, so this calls the GEMM behind it, which can give floats. It serves layers of
// two axes without groups.
void dynamic(const bench_args *a)
{
    packed_layer<2> &p = layer_for<2>(a);
    const conv_param_t<2> &s = p.shape;
    p.input.quantize_floats(a);
    in_shares(a, WORK_FOR_ALL_THREADS, [&](int share, int shares) {
        std::vector<int32_t> row_sums(PackAWithIm2Col<uint8_t>::rowOffsetBufferSize());
        DoNothing<float, float> nothing;
        const ReQuantizeForFloat<true, PER_OUTPUT> finish(nothing, p.input.scale, a->layer->scales,
                                                          p.input.zero_point, p.zeros.data(), row_sums.data(),
                                                          p.input.weight_sums.data(), a->layer->bias, s.OC);
        const auto multiply = [&](auto &&src, PackBMatrix<int8_t> &weights) {
            fbgemmPacked(src, weights, static_cast<float *>(a->dst), static_cast<int32_t *>(a->dst), s.OC,
                         finish, share, shares);
        };
        if (takePointWiseFastPath(s))
            multiply(PackAWithRowOffset<uint8_t>(matrix_op_t::NoTranspose, a->conv->src_count / s.IC, s.IC,
                                                 p.input.codes, s.IC, nullptr, 1, row_sums.data()),
                     *p.weights.getPackedWForPointwise());
        else
            multiply(PackAWithIm2Col<uint8_t>(s, p.input.codes, nullptr, p.input.zero_point, row_sums.data(),
                                              /*b_symmetric=*/true),
                     *p.weights.getPackedWForIm2col());
    });
}

} // namespace

bench_fn *find_onednn_conv(std::string_view operation);

extern "C" bench_fn *bench_fbgemm_find_conv(const char *operation, const bench_args *args)
{
    if (std::string_view(operation) != "conv")
        return find_onednn_conv(operation);
    if (args->conv->residual_scale != 0) // FBGEMM cannot add one
        return nullptr;
    return args->src_type == KERN_F32            ? dynamic
           : args->conv->windows.axis_count == 3 ? integer<3>
                                                 : integer<2>;
}
