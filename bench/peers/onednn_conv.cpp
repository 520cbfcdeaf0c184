// oneDNN's convolutions and pooling, on images with their channels last. Each case starts at turn 0, with the
// comparison of outputs; the primitive is made and the weights are reordered then.
#include <chrono>
#include <memory>
#include <string_view>

#include <dnnl.hpp>

#include "conv_input.h"

namespace
{
using dnnl::memory;
using type = memory::data_type;
using tag = memory::format_tag;
constexpr auto INFERENCE = dnnl::prop_kind::forward_inference;

// Gives the strides of a dense array whose dimension `channels` lies last in memory.
memory::dims channels_last(const memory::dims &dims, size_t channels)
{
    memory::dims strides(dims.size(), 1);
    int64_t stride = dims[channels];
    for (size_t i = dims.size(); i-- > 0;) {
        if (i != channels) {
            strides[i] = stride;
            stride *= dims[i];
        }
    }
    return strides;
}

// A case's geometry in oneDNN's terms, and the stream that it runs on.
struct geometry {
    dnnl::engine engine{dnnl::engine::kind::cpu, 0};
    dnnl::stream stream{engine};
    memory::desc src, dst;
    memory::dims taps, strides, before, after;

    explicit geometry(const bench_args *a)
    {
        const kern_windows &w = a->conv->windows;
        memory::dims src_dims{w.samples, w.channels}, dst_dims{w.samples, a->conv->outputs};
        for (int i = 0; i < w.axis_count; i++) {
            src_dims.push_back(w.axes[i].length);
            dst_dims.push_back(a->conv->output_lengths[i]);
            taps.push_back(w.axes[i].taps);
            strides.push_back(w.axes[i].stride);
            before.push_back(w.axes[i].padding_before);
            after.push_back(w.axes[i].padding_after);
        }
        const tag layout = w.axis_count == 1 ? tag::nwc : w.axis_count == 2 ? tag::nhwc : tag::ndhwc;
        src = {src_dims, type::u8, layout};
        dst = {dst_dims, a->dst_type == KERN_F32 ? type::f32 : type::u8, layout};
    }

    memory borrow(const memory::desc &desc, const void *data) const
    {
        return {desc, engine, const_cast<void *>(data)};
    }
};

// A primitive with all its arguments, which are kept as the C API takes them, so that a call builds nothing.
struct bound_primitive {
    dnnl::primitive primitive;
    std::vector<memory> memories;
    std::vector<dnnl_exec_arg_t> arguments;

    void bind(int role, const memory &argument)
    {
        memories.push_back(argument);
        arguments.push_back({role, argument.get()});
    }

    void run(dnnl::stream &stream) const
    {
        dnnl::error::wrap_c_api(
            dnnl_primitive_execute(primitive.get(), stream.get(), arguments.size(), arguments.data()),
            "a oneDNN primitive failed");
        stream.wait();
    }

    double least_seconds(dnnl::stream &stream) const
    {
        using clock = std::chrono::steady_clock;
        auto least = clock::duration::max();
        for (int trial = 0; trial < 6; trial++) {
            const auto start = clock::now();
            run(stream);
            least = std::min(least, clock::now() - start);
        }
        return std::chrono::duration<double>(least).count();
    }
};

// Parts of the names of implementations that are many times slower than the rest, and not worth timing.
constexpr const char *FALLBACKS[] = {"ref", "simple", ":gemm", "sse41"};

// oneDNN lists the implementations that can run a plan, and its first choice is not always the fastest. This
// times them, and returns the fastest. `bind` makes a primitive of the plan's current implementation.
template <typename Bind>
bound_primitive fastest_of(dnnl::primitive_desc plan, dnnl::stream &stream, Bind bind)
{
    bound_primitive best = bind(plan);
    double best_seconds = best.least_seconds(stream);
    while (plan.next_impl()) {
        const std::string_view name = plan.impl_info_str();
        if (std::any_of(std::begin(FALLBACKS), std::end(FALLBACKS),
                        [&](const char *part) { return name.find(part) != name.npos; }))
            continue;
        const bound_primitive other = bind(plan);
        if (const double seconds = other.least_seconds(stream); seconds < best_seconds) {
            best = other;
            best_seconds = seconds;
        }
    }
    return best;
}

// The scales of the input and the output are folded into those of the weights and into the bias. So is the
// input's zero point, unless some taps fall outside the image.
struct convolution : geometry {
    conv_input input;
    bool passes_zero_point;
    std::vector<float> scales, bias;
    bound_primitive chosen;

    explicit convolution(const bench_args *a)
        : geometry(a), input(a), scales(a->conv->outputs), bias(a->conv->outputs)
    {
        const bench_conv &conv = *a->conv;
        const bool is_transposed = conv.windows.mode == KERN_WINDOWS_TRANSPOSED, has_groups = conv.groups > 1;
        passes_zero_point =
            (conv.has_zero_point || a->src_type == KERN_F32) && (before[0] > 0 || is_transposed);
        fold(a);

        dnnl::post_ops after_sums;
        if (conv.residual_scale != 0)
            after_sums.append_sum(conv.residual_scale / a->layer->dst_scale);
        after_sums.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
        dnnl::primitive_attr attributes;
        attributes.set_post_ops(after_sums);
        attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
        attributes.set_scales_mask(DNNL_ARG_WEIGHTS, has_groups ? 0b11 : 0b1);
        if (passes_zero_point)
            attributes.set_zero_points_mask(DNNL_ARG_SRC, 0);

        memory::dims dims{conv.outputs / conv.groups, conv.windows.channels / conv.groups};
        if (has_groups)
            dims.insert(dims.begin(), conv.groups);
        dims.insert(dims.end(), taps.begin(), taps.end());
        memory given = borrow({dims, type::s8, channels_last(dims, has_groups ? 2 : 1)}, a->layer->weights);
        const memory::desc any_order(dims, type::s8, tag::any),
            each_output({conv.outputs}, type::f32, tag::a);

        dnnl::primitive_desc plan;
        if (is_transposed)
            plan = dnnl::deconvolution_forward::primitive_desc(
                engine, INFERENCE, dnnl::algorithm::deconvolution_direct, src, any_order, each_output, dst,
                strides, before, after, attributes);
        else
            plan = dnnl::convolution_forward::primitive_desc(
                engine, INFERENCE, dnnl::algorithm::convolution_direct, src, any_order, each_output, dst,
                strides, before, after, attributes);
        chosen = fastest_of(plan, stream, [&](const dnnl::primitive_desc &way) {
            memory packed(way.weights_desc(0), engine);
            dnnl::reorder(given, packed).execute(stream, given, packed);
            bound_primitive bound{dnnl::primitive(way), {}, {}};
            bound.bind(DNNL_ARG_SRC, borrow(src, input.codes));
            bound.bind(DNNL_ARG_WEIGHTS, packed);
            bound.bind(DNNL_ARG_BIAS, borrow(each_output, bias.data()));
            bound.bind(DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, borrow(each_output, scales.data()));
            if (passes_zero_point)
                bound.bind(DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC,
                           borrow({{1}, type::s32, tag::a}, &input.zero_point));
            bound.bind(DNNL_ARG_SCRATCHPAD, memory(way.scratchpad_desc(), engine));
            bound.bind(DNNL_ARG_DST, borrow(dst, a->dst));
            return bound;
        });
    }

    void fold(const bench_args *a)
    {
        const float to_output = a->dst_type == KERN_F32 ? 1 : 1 / a->layer->dst_scale;
        const int32_t zero_point = passes_zero_point ? 0 : input.zero_point;
        for (size_t j = 0; j < scales.size(); j++) {
            scales[j] = input.scale * a->layer->scales[j] * to_output;
            bias[j] = a->layer->bias[j] * to_output - scales[j] * float(zero_point * input.weight_sums[j]);
        }
    }
};

template <dnnl::algorithm ALGORITHM> struct pooling : geometry {
    bound_primitive chosen;

    explicit pooling(const bench_args *a) : geometry(a)
    {
        dnnl::primitive_attr attributes;
        attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
        const memory::dims no_dilation(taps.size(), 0);
        const dnnl::pooling_forward::primitive_desc plan(engine, INFERENCE, ALGORITHM, src, dst, strides,
                                                         taps, no_dilation, before, after, attributes);
        chosen = fastest_of(plan, stream, [&](const dnnl::primitive_desc &way) {
            bound_primitive bound{dnnl::primitive(way), {}, {}};
            bound.bind(DNNL_ARG_SRC, borrow(src, a->src));
            bound.bind(DNNL_ARG_SCRATCHPAD, memory(way.scratchpad_desc(), engine));
            bound.bind(DNNL_ARG_DST, borrow(dst, a->dst));
            return bound;
        });
    }
};

template <typename Layer> Layer &layer_for(const bench_args *a)
{
    static Layer *layer; // never destroyed at exit, when oneDNN may be gone
    if (a->turn == 0) {
        delete layer;
        layer = new Layer(a);
    }
    return *layer;
}

void convolve(const bench_args *a)
{
    convolution &layer = layer_for<convolution>(a);
    if (a->src_type == KERN_F32) {
        layer.input.quantize_floats(a);
        layer.fold(a);
    }
    bench_restore_residual(a);
    layer.chosen.run(layer.stream);
}

template <dnnl::algorithm ALGORITHM> void pool(const bench_args *a)
{
    auto &layer = layer_for<pooling<ALGORITHM>>(a);
    layer.chosen.run(layer.stream);
}

} // namespace

bench_fn *find_onednn_conv(std::string_view operation)
{
    if (operation == "max_pool_onednn")
        return pool<dnnl::algorithm::pooling_max>;
    if (operation == "average_pool_onednn")
        return pool<dnnl::algorithm::pooling_avg_include_padding>;
    return operation == "conv_onednn" ? convolve : nullptr;
}
