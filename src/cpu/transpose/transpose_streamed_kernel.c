/* Transposes that outgrow the cache. Ordinary stores would first read each line of `dst` from memory. So
 * small blocks are transposed into a staging buffer in L1, and copied from there in whole lines, with stores
 * that bypass the cache. */
#include "cpu/transpose/kernels.h"
#include "cpu/vec/streams.h"
#include "cpu/vec/transposes.h"

enum {
    /* The longer the run that a block adds to each row of `dst`, the faster memory takes it. */
    BLOCK_ROWS = 256,
    TALL_BLOCK_ROWS = 384,
    STAGING_BYTES = KERNI_LINE * (TALL_BLOCK_ROWS + KERNI_LINE),
    THIN_BLOCKS_AHEAD = 2,
    THIN_BLOCK_BYTES = 4096,
    LINES_AHEAD = 4
};

/* The hardware's prefetcher cannot follow as many rows as a block has, so each block prefetches as many lines
 * as it reads. Those lines lie in a window that starts `offset` bytes after the block and is 2^log_width
 * lines wide. They are numbered row by row, and the block's part is the lines from `first` to `end`. */
typedef struct prefetch_window {
    int64_t offset, log_width, first, end;
} prefetch_window;

/* The window for the block at byte `at` of its source rows, where blocks have `rows` rows and start `height`
 * rows apart. */
static prefetch_window window_ahead(const kerni_transpose_job *job, int64_t at, int64_t height, int64_t rows)
{
    /* At a stride that is a multiple of 1 KiB, a column of lines crowds into a few cache sets and memory
     * banks. Neighbouring blocks then share a wide window. */
    int64_t log_width = job->src_stride_bytes % 1024 == 0 ? 3 : 0, width = INT64_C(1) << log_width;
    int64_t turn = at / KERNI_LINE & (width - 1),
            offset = (kerni_max(width, LINES_AHEAD) - turn) * KERNI_LINE;
    int64_t row_bytes = job->cols * job->element_size;
    if (at + offset >= row_bytes) /* what comes next is the start of the rows below */
        offset += height * job->src_stride_bytes - row_bytes;
    return (prefetch_window){
        .offset = offset, .log_width = log_width, .first = turn * rows, .end = (turn + 1) * rows};
}

/* Prefetches up to `count` more of the block's lines in the window. */
KERNI_INLINE void prefetch_more(const kerni_transpose_job *block, prefetch_window *ahead, int64_t count)
{
    for (const int64_t end = kerni_min(ahead->first + count, ahead->end); ahead->first < end;
         ahead->first++) {
        const int64_t down = ahead->first >> ahead->log_width,
                      across = ahead->first - (down << ahead->log_width);
        vec_prefetch(block->src, ahead->offset + down * block->src_stride_bytes + across * KERNI_LINE);
    }
}

static bool is_thin(const kerni_transpose_job *block)
{
    return block->cols * block->element_size != KERNI_LINE || block->rows * block->element_size < TILE_BYTES;
}

/* Transposes a block that is one cache line wide into the staging buffer. */
VEC_INLINE void stage_line(int64_t size, kerni_transpose_job block, prefetch_window ahead)
{
    const int64_t side = TILE_BYTES / size;
    for (int64_t r = 0; r < block.rows; r += side) {
        int64_t row = kerni_min(r, block.rows - side);
        const char *src = block.src + row * block.src_stride_bytes;
        prefetch_more(&block, &ahead, side);
        for (int64_t at = 0; at < KERNI_LINE; at += TILE_BYTES)
            transpose_tile(size, src + at, block.src_stride_bytes,
                           block.dst + at / size * block.dst_stride_bytes + row * size,
                           block.dst_stride_bytes, false);
    }
}

/* Prefetches what follows a thin block: the continuation of its rows if they are long, and otherwise later
 * rows. */
static void prefetch_thin(const kerni_transpose_job *block)
{
    const int64_t row_bytes = block->cols * block->element_size, stride = block->src_stride_bytes;
    const int64_t row_distance = kerni_max(1, KERNI_LINE / stride) * stride;
    const int64_t ahead = THIN_BLOCKS_AHEAD * (row_bytes > KERNI_LINE ? row_bytes : block->rows * stride);
    for (int64_t row = 0; row < block->rows * stride; row += row_distance)
        for (int64_t at = 0; at < row_bytes; at += KERNI_LINE)
            vec_prefetch(block->src, ahead + row + at);
}

static void stage(kerni_transpose_job block, char *staging, int64_t staging_stride, prefetch_window ahead)
{
    block.dst = staging;
    block.dst_stride_bytes = staging_stride;
    if (is_thin(&block)) {
        prefetch_thin(&block);
        VEC_KERNEL(transpose_cached)(&block);
        return;
    }
    switch (block.element_size) {
    case 1: stage_line(1, block, ahead); break;
    case 2: stage_line(2, block, ahead); break;
    case 4: stage_line(4, block, ahead); break;
    default: stage_line(8, block, ahead); break;
    }
}

/* Returns how much of `row`, which has `bytes`, the blocks before byte `at` have written. Their output ends
 * on a line boundary, so that no line is written in two parts. A block therefore stages up to a line more
 * than its own part. */
static int64_t written_up_to(const char *row, int64_t at, int64_t bytes)
{
    return at == 0       ? 0
           : at >= bytes ? bytes
                         : kerni_min(at + kerni_bytes_to_align(row + at, KERNI_LINE), bytes);
}

/* Writes a dense `dst` with short rows as one long run. */
static void stream_as_one_run(const kerni_transpose_job *job, char *staging)
{
    const int64_t size = job->element_size, row_bytes = job->rows * size, line = KERNI_LINE / size;
    const int64_t width = kerni_max(1, THIN_BLOCK_BYTES / (row_bytes * line)) * line;
    int64_t held = 0;
    for (int64_t c = 0; c < job->cols; c += width) {
        kerni_transpose_job block =
            kerni_transpose_part(job, 0, c, job->rows, kerni_min(width, job->cols - c));
        stage(block, staging + KERNI_LINE, row_bytes, window_ahead(job, c * size, 0, job->rows));
        stream_piece(block.dst, staging, block.cols * row_bytes, c + width >= job->cols, &held);
    }
}

static void stream_in_runs(const kerni_transpose_job *job, char *staging)
{
    const int64_t size = job->element_size, row_bytes = job->rows * size, line = KERNI_LINE / size;
    const int64_t width = kerni_min(line, job->cols);
    /* AMD's memory system reads and writes at once if the prefetches go between the streamed rows. */
    const bool overlaps = !kerni_on_intel();
    const int64_t height = overlaps && job->src_stride_bytes % 1024 != 0 ? TALL_BLOCK_ROWS : BLOCK_ROWS;
    int64_t run =
        width == line ? height * size : kerni_max(BLOCK_ROWS, THIN_BLOCK_BYTES / width & -KERNI_LINE);
    if (job->src_stride_bytes % 8192 == 0) /* L2 holds only so many lines at this stride */
        run = kerni_min(run, 128 * size);
    const int64_t extra = ((uintptr_t)job->dst | (uintptr_t)job->dst_stride_bytes) % KERNI_LINE ? line : 0;
    for (int64_t at = 0; at < row_bytes; at += run) {
        const int64_t run_rows = run / size, r = at / size, rows = kerni_min(run_rows + extra, job->rows - r);
        const int64_t lines_per_row = kerni_divide_up(rows, line);
        for (int64_t c = 0; c < job->cols; c += width) {
            kerni_transpose_job block =
                kerni_transpose_part(job, r, c, rows, kerni_min(width, job->cols - c));
            const prefetch_window none = {0}, ahead = window_ahead(job, c * size, run_rows, rows);
            prefetch_window later = overlaps && !is_thin(&block) ? ahead : none;
            stage(block, staging, run + KERNI_LINE, overlaps ? none : ahead);
            for (int64_t i = 0; i < block.cols; i++) {
                prefetch_more(&block, &later, lines_per_row);
                char *row = block.dst - at + i * block.dst_stride_bytes;
                int64_t begin = written_up_to(row, at, row_bytes),
                        end = written_up_to(row, at + run, row_bytes);
                stream_out(row + begin, staging + i * (run + KERNI_LINE) + (begin - at), end - begin);
            }
        }
    }
}

void VEC_KERNEL(transpose_streamed)(const kerni_transpose_job *job)
{
    const int64_t ways = kerni_min(job->rows, job->cols);
    if ((ways == 2 || ways == 4) && kerni_transpose_is_narrow(job)) { /* these need no staging */
        VEC_KERNEL(transpose_narrow_streamed)(job);
        return;
    }
    _Alignas(KERNI_LINE) char staging[STAGING_BYTES];
    int64_t row_bytes = job->rows * job->element_size;
    if (row_bytes == job->dst_stride_bytes && row_bytes <= BLOCK_ROWS)
        stream_as_one_run(job, staging);
    else
        stream_in_runs(job, staging);
    vec_finish_streams();
}
