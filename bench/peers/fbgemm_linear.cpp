// FBGEMM's and oneDNN's linear layers. Each case starts at turn 0, with the comparison of outputs; they pack
// then.
#include <memory>
#include <string_view>
#include <vector>

#include <dnnl.hpp>
#include <fbgemm/Fbgemm.h>
#include <fbgemm/FbgemmFP16.h>
#include <fbgemm/QuantUtils.h>

#include "bench/linear/gemm.h"
#include "shares.h"

namespace
{
using namespace fbgemm;
constexpr auto PER_OUTPUT = QuantizationGranularity::OUT_CHANNEL;

// What each thread needs for itself.
struct staging {
    std::vector<uint8_t> activations = std::vector<uint8_t>(PackAMatrix<uint8_t>::packedBufferSize() + 64);
    std::vector<int32_t> row_sums =
        std::vector<int32_t>(PackAWithQuantRowOffset<uint8_t>::rowOffsetBufferSize());

    uint8_t *buffer() { return activations.data() + (-reinterpret_cast<uintptr_t>(activations.data()) & 63); }
};

// A product takes about as long as moving so many bytes.
int64_t work_of(const bench_args *a) { return a->channels * a->inner * (1 + a->outer / 8); }

struct packed_codes {
    int n, k;
    PackBMatrix<int8_t> weights;
    std::vector<int32_t> sums, zeros, accumulators;
    std::vector<float> products, multipliers;
    std::vector<staging> of_share;

    explicit packed_codes(const bench_args *a)
        : n(a->channels), k(a->inner),
          weights(matrix_op_t::Transpose, k, n, static_cast<const int8_t *>(a->layer->weights), k), sums(n),
          zeros(n), accumulators(a->outer * n), of_share(std::max(a->threads, 1))
    {
        for (int j = 0; j < n; j++) {
            for (int i = 0; i < k; i++)
                sums[j] += static_cast<const int8_t *>(a->layer->weights)[j * k + i];
            products.push_back(a->layer->src_scale * a->layer->scales[j]);
            multipliers.push_back(products[j] / a->layer->dst_scale);
        }
    }
};

packed_codes &codes_for(const bench_args *a)
{
    static std::unique_ptr<packed_codes> packed;
    if (a->turn == 0)
        packed = std::make_unique<packed_codes>(a);
    return *packed;
}

// The weights have no zero points, so it is spared the sums of the rows.
void integer(const bench_args *a)
{
    packed_codes &p = codes_for(a);
    in_shares(a, work_of(a), [&](int share, int shares) {
        staging &own = p.of_share[share];
        PackAMatrix<uint8_t> src(matrix_op_t::NoTranspose, a->outer, p.k,
                                 static_cast<const uint8_t *>(a->src), p.k, own.buffer());
        DoNothing<> nothing;
        const ReQuantizeOutput<true, PER_OUTPUT, float> finish(
            nothing, p.multipliers.data(), 0, a->layer->src_zero_point, p.zeros.data(), own.row_sums.data(),
            p.sums.data(), a->layer->bias, p.n, 1, p.products.data());
        fbgemmPacked(src, p.weights, static_cast<uint8_t *>(a->dst), p.accumulators.data(), p.n, finish,
                     share, shares);
    });
}

// As in PyTorch, the whole batch has one range. Every row of the case has nearly that one.
void dynamic(const bench_args *a)
{
    packed_codes &p = codes_for(a);
    const auto *x = static_cast<const float *>(a->src);
    float min, max;
    FindMinMax(x, &min, &max, a->outer * p.k);
    const TensorQuantizationParams q = ChooseQuantizationParams(min, max, 0, 255);
    in_shares(a, work_of(a), [&](int share, int shares) {
        staging &own = p.of_share[share];
        PackAWithQuantRowOffset<uint8_t> src(matrix_op_t::NoTranspose, a->outer, p.k, x, p.k, own.buffer(),
                                             q.scale, q.zero_point, 1, own.row_sums.data());
        DoNothing<float, float> nothing;
        const ReQuantizeForFloat<true, PER_OUTPUT> finish(nothing, q.scale, a->layer->scales, q.zero_point,
                                                          p.zeros.data(), own.row_sums.data(), p.sums.data(),
                                                          a->layer->bias, p.n);
        fbgemmPacked(src, p.weights, static_cast<float *>(a->dst), static_cast<int32_t *>(a->dst), p.n,
                     finish, share, shares);
    });
}

void halves(const bench_args *a)
{
    static std::unique_ptr<PackedGemmMatrixFP16> packed;
    if (a->turn == 0)
        packed = std::make_unique<PackedGemmMatrixFP16>(matrix_op_t::Transpose, a->inner, a->channels, 1.F,
                                                        static_cast<const float *>(a->layer->weights));
    in_shares(a, 2 * work_of(a), [&](int share, int shares) {
        cblas_gemm_compute(matrix_op_t::NoTranspose, a->outer, static_cast<const float *>(a->src), *packed,
                           0.F, static_cast<float *>(a->dst), share, shares);
    });
}

// The output's scale and the zero point of the activations are folded into the scales and the bias
// beforehand.
struct onednn_layer {
    dnnl::engine engine{dnnl::engine::kind::cpu, 0};
    dnnl::stream stream{engine};
    dnnl::matmul product;
    std::vector<float> scales, bias;
    std::unordered_map<int, dnnl::memory> arguments;

    explicit onednn_layer(const bench_args *a)
    {
        using dnnl::memory;
        using type = memory::data_type;
        using tag = memory::format_tag;
        const packed_codes &p = codes_for(a);
        scales = p.multipliers;
        for (int j = 0; j < p.n; j++)
            bias.push_back(a->layer->bias[j] / a->layer->dst_scale -
                           scales[j] * float(a->layer->src_zero_point * p.sums[j]));
        dnnl::post_ops relu;
        relu.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
        dnnl::primitive_attr attributes;
        attributes.set_post_ops(relu);
        attributes.set_scales_mask(DNNL_ARG_WEIGHTS, 1 << 1);
        const memory::desc src({a->outer, p.k}, type::u8, tag::ab), dst({a->outer, p.n}, type::u8, tag::ab),
            row({1, p.n}, type::f32, tag::ab);
        const dnnl::matmul::primitive_desc plan(engine, src, {{p.k, p.n}, type::s8, tag::any}, row, dst,
                                                attributes);
        memory given({{p.k, p.n}, type::s8, tag::ba}, engine, const_cast<void *>(a->layer->weights)),
            packed(plan.weights_desc(), engine);
        dnnl::reorder(given, packed).execute(stream, given, packed);
        product = dnnl::matmul(plan);
        arguments = {
            {DNNL_ARG_SRC, {src, engine, const_cast<void *>(a->src)}},
            {DNNL_ARG_WEIGHTS, packed},
            {DNNL_ARG_BIAS, {row, engine, bias.data()}},
            {DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, {{{p.n}, type::f32, tag::a}, engine, scales.data()}},
            {DNNL_ARG_DST, {dst, engine, a->dst}}};
    }
};

void onednn(const bench_args *a)
{
    static onednn_layer *layer; // never destroyed at exit, when oneDNN may be gone
    if (a->turn == 0) {
        delete layer;
        layer = new onednn_layer(a);
    }
    layer->product.execute(layer->stream, layer->arguments);
    layer->stream.wait();
}

} // namespace

extern "C" bench_fn *bench_fbgemm_find_linear(const char *operation, const bench_args *args)
{
    if (std::string_view(operation) == "linear_onednn")
        return args->src_type == KERN_U8 ? onednn : nullptr;
    return args->src_type == KERN_U8 ? integer : args->weight_type == KERN_I8 ? dynamic : halves;
}
