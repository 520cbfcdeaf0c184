// ggml's product with weights of Q4_0 or Q8_0, which it repacks where it can, as llama.cpp has it do.
#include <cstring>
#include <memory>
#include <vector>

#include "bench/linear/weight_groups.h"
#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpp.h"
#include "ggml-cpu.h"

ggml_backend_buffer_type_t ggml_backend_cpu_repack_buffer_type(); // from a header that ggml keeps private

namespace
{

// The layer's weights as GGUF's blocks: a scale, and then 32 codes.
std::vector<uint8_t> blocks_of(const kern_grouped_codes &onnx)
{
    std::vector<uint8_t> blocks;
    const auto *codes = static_cast<const uint8_t *>(onnx.codes),
               *scales = static_cast<const uint8_t *>(onnx.scales);
    for (int64_t block = 0; block < onnx.outputs * onnx.inputs / 32; block++, codes += 4 * onnx.bits) {
        blocks.insert(blocks.end(), scales + 2 * block, scales + 2 * block + 2);
        const auto nibble = [codes](int i) { return codes[i / 2] >> i % 2 * 4 & 15; };
        for (int i = 0; i < 4 * onnx.bits; i++)
            blocks.push_back(
                static_cast<uint8_t>(onnx.bits == 8 ? codes[i] ^ 0x80 : nibble(i) | nibble(16 + i) << 4));
    }
    return blocks;
}

ggml_context_ptr context_without_data()
{
    return ggml_context_ptr(ggml_init({4 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true}));
}

class product
{
  public:
    product(const bench_args &a, const std::vector<uint8_t> &blocks, ggml_type type, ggml_threadpool *pool)
    {
        ggml_tensor *w = ggml_new_tensor_2d(of_weights.get(), type, a.inner, a.channels);
        buffer.reset(ggml_backend_alloc_ctx_tensors_from_buft(of_weights.get(),
                                                              ggml_backend_cpu_repack_buffer_type()));
        if (!w->extra) { // it has no repacked form of this type for this CPU
            of_weights = context_without_data();
            w = ggml_new_tensor_2d(of_weights.get(), type, a.inner, a.channels);
            buffer.reset(
                ggml_backend_alloc_ctx_tensors_from_buft(of_weights.get(), ggml_backend_cpu_buffer_type()));
        }
        ggml_backend_tensor_set(w, blocks.data(), 0, blocks.size());
        ggml_tensor *x = ggml_new_tensor_2d(of_graph.get(), GGML_TYPE_F32, a.inner, a.outer),
                    *y = ggml_mul_mat(of_graph.get(), w, x);
        x->data = const_cast<void *>(a.src);
        y->data = a.dst;
        graph = ggml_new_graph(of_graph.get());
        ggml_build_forward_expand(graph, y);
        plan = ggml_graph_plan(graph, a.threads, pool);
        work.resize(plan.work_size);
        plan.work_data = work.data();
    }

    void run() { GGML_ASSERT(ggml_graph_compute(graph, &plan) == GGML_STATUS_SUCCESS); }

  private:
    ggml_context_ptr of_weights = context_without_data(), of_graph = context_without_data();
    ggml_backend_buffer_ptr buffer;
    ggml_cgraph *graph;
    ggml_cplan plan;
    std::vector<uint8_t> work;
};

ggml_threadpool *start(int threads)
{
    ggml_log_set([](ggml_log_level, const char *, void *) {}, nullptr);
    ggml_cpu_init();
    ggml_threadpool_params params = ggml_threadpool_params_default(threads);
    params.poll = 1; // its idle threads must be asleep by kern's next sample
    return ggml_threadpool_new(&params);
}

} // namespace

extern "C" void bench_ggml_linear(const bench_args *a)
{
    static ggml_threadpool *const pool = start(a->threads);
    static std::vector<std::unique_ptr<product>> copies;
    static size_t calls;
    if (a->turn == 0) {
        const auto *layer = reinterpret_cast<const bench_grouped_layer *>(a->layer);
        const std::vector<uint8_t> blocks = blocks_of(layer->onnx);
        copies.clear();
        for (int64_t i = 0; i < layer->copies; i++)
            copies.push_back(std::make_unique<product>(
                *a, blocks, layer->onnx.bits == 4 ? GGML_TYPE_Q4_0 : GGML_TYPE_Q8_0, pool));
    }
    copies[calls++ % copies.size()]->run();
}
