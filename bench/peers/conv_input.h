// The codes that a peer's convolution multiplies, and what it must know of them and of the weights.
#ifndef BENCH_PEERS_CONV_INPUT_H
#define BENCH_PEERS_CONV_INPUT_H

#include <mutex>
#include <numeric>
#include <vector>

#include <fbgemm/QuantUtils.h>

#include "bench/linear/conv.h"
#include "shares.h"

struct conv_input {
    const uint8_t *codes;
    float scale;
    int32_t zero_point;
    std::vector<int32_t> weight_sums; // for each output

    explicit conv_input(const bench_args *a)
        : codes(static_cast<const uint8_t *>(a->src)), scale(a->layer->src_scale),
          zero_point(a->layer->src_zero_point)
    {
        const kern_windows &w = a->conv->windows;
        int64_t inputs = w.channels / a->conv->groups;
        for (int i = 0; i < w.axis_count; i++)
            inputs *= w.axes[i].taps;
        const auto *row = static_cast<const int8_t *>(a->layer->weights);
        for (int64_t j = 0; j < a->conv->outputs; j++, row += inputs)
            weight_sums.push_back(std::accumulate(row, row + inputs, 0));
        if (a->src_type == KERN_F32) {
            staging.resize(a->conv->src_count + 64);
            codes = aligned_staging();
        }
    }

    // Neither peer convolves floats with 8-bit weights. So, as in PyTorch, FBGEMM's functions quantize them
    // first, by the range of the whole batch.
    void quantize_floats(const bench_args *a)
    {
        const auto *x = static_cast<const float *>(a->src);
        const int64_t n = a->conv->src_count;
        float min = 0, max = 0;
        std::mutex merging;
        in_parts(a, 4 * n, n, 64, [&](int64_t first, int64_t count) {
            float least, most;
            fbgemm::FindMinMax(x + first, &least, &most, count);
            const std::lock_guard lock(merging);
            min = std::min(min, least);
            max = std::max(max, most);
        });
        fbgemm::TensorQuantizationParams chosen = fbgemm::ChooseQuantizationParams(min, max, 0, 255);
        chosen.precision = 8;
        in_parts(a, 5 * n, n, 64, [&](int64_t first, int64_t count) {
            fbgemm::Quantize<uint8_t, false>(x + first, aligned_staging() + first, count, chosen);
        });
        scale = chosen.scale;
        zero_point = chosen.zero_point;
    }

  private:
    std::vector<uint8_t> staging;

    uint8_t *aligned_staging()
    {
        return staging.data() + (-reinterpret_cast<uintptr_t>(staging.data()) & 63);
    }
};

#endif
