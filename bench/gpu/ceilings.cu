/* The kit's ceiling: a kernel that moves the bytes of a case and does nothing else. kit/ceilings.py calls it.
 *
 * It is spared all that a real kernel must do. It checks no index, reads no offset, and shares rows and
 * output evenly among its blocks, whichever bag they belong to. */
#include <stdint.h>

#include "gpu/platform.cuh"

/* So many rows of a matrix, which starts and ends at a multiple of 16 bytes. */
struct kit_rows {
    char *matrix;
    const int64_t *indices; /* NULL for the first `count` rows */
    int64_t count, row_bytes;
};

namespace
{

constexpr int BLOCK = 256, WORD = sizeof(uint4), MOST_GROUPS = 8;
constexpr int LINE_WORDS = 8; /* no two blocks share a line of the dense array */

struct group {
    kit_rows rows;
    int row_words; /* the most aligned words that a row overlaps */
    unsigned end_block;
};

struct job {
    group groups[MOST_GROUPS];
    uint4 *dense;
    int64_t dense_words, block_words;
    unsigned zero; /* which the compiler cannot know, so it drops no load and no store */
};

__device__ void mix(uint4 *sum, uint4 word)
{
    *sum = {sum->x ^ word.x, sum->y ^ word.y, sum->z ^ word.z, sum->w ^ word.w};
}

/* Each thread reads one word of LOADS rows. Then the block writes its share of the dense array; or, with
 * REWRITES, it reads that share and writes the rows back. */
template <int LOADS, bool REWRITES>
__global__ void LAUNCH_BOUNDS(BLOCK, LOADS > 4 ? 3 : 4) move_rows_kernel(const __grid_constant__ job j)
{
    int number = 0;
    while (blockIdx.x >= j.groups[number].end_block)
        number++;
    const group &g = j.groups[number];
    const int64_t block = blockIdx.x - (number > 0 ? j.groups[number - 1].end_block : 0);
    const int rows_at_once = BLOCK / g.row_words, own_row = (int)threadIdx.x / g.row_words,
              own_word = (int)threadIdx.x % g.row_words;

    uint4 *places[LOADS];
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
        const int64_t position = (block * LOADS + i) * rows_at_once + own_row;
        const bool has_row = own_row < rows_at_once && position < g.rows.count;
        const int64_t start =
            (has_row && g.rows.indices ? g.rows.indices[position] : position) * g.rows.row_bytes;
        const int64_t at = (start & -WORD) + int64_t{own_word} * WORD;
        places[i] = has_row && at < start + g.rows.row_bytes ? reinterpret_cast<uint4 *>(g.rows.matrix + at)
                                                             : nullptr;
    }
    uint4 words[LOADS], sum = {};
#pragma unroll
    for (int i = 0; i < LOADS; i++)
        words[i] = places[i] ? *places[i] : uint4{};

    const int64_t first = blockIdx.x * j.block_words;
    const int64_t left = j.dense_words - first;
    const int dense_words = left < 0 ? 0 : (int)(left < j.block_words ? left : j.block_words);
    if constexpr (REWRITES) {
#pragma unroll 4
        for (int i = (int)threadIdx.x; i < dense_words; i += BLOCK)
            mix(&sum, j.dense[first + i]);
    } else {
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            mix(&sum, words[i]);
        for (int i = (int)threadIdx.x; i < dense_words; i += BLOCK)
            j.dense[first + i] = sum;
    }

    const unsigned nothing = (sum.x ^ sum.y ^ sum.z ^ sum.w) & j.zero;
    if (nothing != 0)
        j.dense[0] = sum;
#pragma unroll
    for (int i = 0; i < LOADS; i++)
        if (REWRITES && places[i])
            *places[i] = {words[i].x ^ j.zero, words[i].y, words[i].z, words[i].w};
}

using kernel = void (*)(job);

template <bool REWRITES> kernel kernel_with(int loads)
{
    switch (loads) {
    case 1: return move_rows_kernel<1, REWRITES>;
    case 2: return move_rows_kernel<2, REWRITES>;
    case 4: return move_rows_kernel<4, REWRITES>;
    case 8: return move_rows_kernel<8, REWRITES>;
    default: return nullptr;
    }
}

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

} // namespace

/* Reads the rows of all groups in one launch, and fills `dense`. If it `rewrites`, it reads `dense` instead
 * and writes the rows back as they were. Returns NULL, or what went wrong. */
extern "C" __attribute__((visibility("default"))) const char *kit_move_rows(const kit_rows *groups,
                                                                            int group_count, void *dense,
                                                                            int64_t dense_bytes, int rewrites,
                                                                            int loads, cudaStream_t stream)
{
    const kernel chosen = rewrites ? kernel_with<true>(loads) : kernel_with<false>(loads);
    if (!chosen || group_count > MOST_GROUPS)
        return "there is no kernel for so many loads or groups";
    job j = {};
    unsigned blocks = 0;
    for (int i = 0; i < group_count; i++) {
        const int64_t bytes = groups[i].row_bytes, alignment = bytes % WORD ? bytes & -bytes : WORD;
        const int64_t row_words = divide_up(bytes + WORD - alignment, WORD);
        if (row_words < 1 || row_words > BLOCK)
            return "a row must have 1 to 4096 bytes";
        blocks += (unsigned)divide_up(groups[i].count, BLOCK / row_words * loads);
        j.groups[i] = {groups[i], (int)row_words, blocks};
    }
    if (blocks == 0)
        return "there are no rows";
    j.dense = static_cast<uint4 *>(dense);
    j.dense_words = dense_bytes / WORD;
    j.block_words = divide_up(j.dense_words, int64_t{blocks} * LINE_WORDS) * LINE_WORDS;

    const cudaError_t error = kerni::start_kernel(chosen, blocks, BLOCK, stream, j);
    return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
