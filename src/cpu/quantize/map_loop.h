/* The loop around every elementwise kernel. A file that includes this header defines map_block() and
 * map_common_variants(), and its kernel calls map_tile().
 *
 * From the outside in: map_tile() picks a variant of the loop, map_rows() walks the tile, map_at() gathers
 * what one block needs, and map_block() does the arithmetic.
 *
 * Every element goes through map_block(); there is no scalar remainder loop. A row's unaligned head and its
 * tail are whole blocks that overlap their neighbours, which is safe because outputs never overlap inputs. */
#ifndef KERNI_CPU_QUANTIZE_MAP_LOOP_H
#define KERNI_CPU_QUANTIZE_MAP_LOOP_H

#include "cpu/quantize/kernels.h"
#include "cpu/vec/blocks.h"

/* The properties that a copy of the loop can be specialised for. A field that is a constant selects code at
 * compile time. Any other field costs a well-predicted branch in each block, which takes far less code than a
 * loop for every variant. */
typedef struct map_variant {
    kern_dtype src_type, dst_type, code_type;
    kern_rounding rounding;
    bool by_column;
} map_variant;

/* The parameters of each lane. A kernel pays only for the fields that it reads. */
typedef struct lane_params {
    floats scale, inverse;
    ints zero_point;
} lane_params;

/* One block's work. */
typedef struct block_task {
    const kerni_map_job *job;
    int64_t offset;      /* of the block's first element in the tensor */
    int64_t row, column; /* the first element's channel and inner index; not valid by column */
    int64_t count;
    const char *src;
    destination dst;
    lane_params params;
} block_task;

VEC_INLINE void map_block(map_variant variant, const block_task *task);

/* One tile's work: the arguments of a kerni_map_kernel. */
typedef struct tile_task {
    const kerni_map_job *job;
    const kerni_tile *tile;
    const kerni_columns *columns;
    bool stream;
    bool is_short, by_column; /* compile-time constants; a short row is less than a block */
} tile_task;

/* Tries map_if_types() on each pair of types that is worth a specialised loop. Returns whether one
 * matched. */
VEC_INLINE bool map_common_variants(tile_task task);

VEC_INLINE lane_params params_of_channel(const kerni_map_job *job, int64_t channel)
{
    float scale = job->scales ? job->scales[channel] : job->params.scale;
    vf32 scales = vf32_splat(scale), inverses = vf32_splat(1 / scale);
    vint zero_points = vint_splat(job->zero_points ? job->zero_points[channel] : job->params.zero_point);
    lane_params p;
    EACH_VECTOR (k) {
        p.scale.v[k] = scales;
        p.inverse.v[k] = inverses;
        p.zero_point.v[k] = zero_points;
    }
    return p;
}

/* One row of a tile. */
typedef struct row_task {
    const kerni_map_job *job;
    const kerni_columns *columns;
    int64_t offset, stride, channel, column;
    lane_params params;
} row_task;

VEC_INLINE row_task row_of_tile(map_variant variant, const kerni_map_job *job, const kerni_tile *tile,
                                const kerni_columns *columns, int64_t row)
{
    int64_t channel = variant.by_column ? tile->channel : tile->channel + row;
    return (row_task){.job = job,
                      .columns = columns,
                      .offset = tile->offset + row * tile->stride,
                      .stride = tile->stride,
                      .channel = channel,
                      .column = tile->column,
                      .params = params_of_channel(job, channel)};
}

VEC_INLINE void map_at(map_variant variant, const row_task *row, int64_t col, int64_t count, bool stream)
{
    int64_t offset = row->offset + col;
    block_task task = {.job = row->job,
                       .offset = offset,
                       .row = row->channel,
                       .column = row->column + col,
                       .count = count,
                       .src = (const char *)row->job->src + offset * kerni_dtype_size(variant.src_type),
                       .dst = {.at = (char *)row->job->dst + offset * kerni_dtype_size(variant.dst_type),
                               .count = count,
                               .stream = stream},
                       .params = row->params};
    if (variant.by_column) {
        task.params.scale = load_floats(KERN_F32, row->columns->scales + col, count);
        task.params.inverse = load_floats(KERN_F32, row->columns->inverses + col, count);
        task.params.zero_point = load_ints(KERN_I32, row->columns->zero_points + col, count);
        /* Later rows may be pages away, beyond the reach of the hardware's prefetcher. */
        const int64_t size = kerni_dtype_size(variant.src_type);
        for (int64_t line = 0; stream && line < BLOCK * size; line += KERNI_LINE)
            vec_prefetch(task.src, 2 * row->stride * size + line);
    }
    map_block(variant, &task);
}

/* Aligning a row costs an extra block. Streaming a row that is not whole lines costs two slow partial
 * lines. */
enum { COLS_WORTH_ALIGNING = 16 * BLOCK, COLS_WORTH_STREAMING = 2048, COLS_WORTH_SPLITTING = 65536 };

VEC_INLINE int64_t cols_to_align(const char *row, int64_t size)
{
    return kerni_bytes_to_align(row, VEC_BYTES) >> __builtin_ctzll((uint64_t)size);
}

VEC_INLINE bool can_stream(const char *row, int64_t size, int64_t cols)
{
    bool whole_lines = kerni_bytes_to_align(row, KERNI_LINE) == 0 && cols * size % KERNI_LINE == 0;
    return whole_lines || (cols >= COLS_WORTH_STREAMING && kerni_bytes_to_align(row, size) == 0);
}

/* Maps blocks from `col` on with stores that bypass the cache, and returns the column where it stopped. A
 * very long row is read as four distant runs, which keeps more loads from memory in flight. On the AVX2 tier,
 * prefetching 4-byte inputs has the same effect. */
VEC_INLINE int64_t stream_blocks(map_variant variant, const row_task *row, int64_t col, int64_t cols)
{
    enum { INPUT_AHEAD = 2048 };
    const bool prefetch = VEC_BYTES == 32 && !variant.by_column && kerni_dtype_size(variant.src_type) == 4;
    const int64_t runs = !variant.by_column && cols >= COLS_WORTH_SPLITTING && kerni_on_intel() ? 4 : 1;
    const int64_t run = (cols - col) / runs & -(runs > 1 ? KERNI_LINE : BLOCK), end = col + runs * run;
    for (int64_t first = col; first < col + run; first += BLOCK) {
        for (int64_t at = first; at < end; at += run) {
            if (prefetch)
                vec_prefetch_run(row->job->src, 4 * (row->offset + at) + INPUT_AHEAD, 4 * BLOCK);
            map_at(variant, row, at, BLOCK, true);
        }
    }
    return end;
}

/* Maps a tile of at least BLOCK columns. */
VEC_INLINE void map_long_rows(map_variant variant, const kerni_map_job *shared_job, const kerni_tile *tile,
                              const kerni_columns *columns, bool may_stream)
{
    const kerni_map_job job = *shared_job; /* a copy that no store can alias, and so stays in registers */
    const int64_t cols = tile->cols, last = cols - BLOCK;
    const int64_t src_size = kerni_dtype_size(variant.src_type),
                  dst_size = kerni_dtype_size(variant.dst_type);
    const bool prefetch = kerni_on_intel();
    for (int64_t r = 0; r < tile->rows; r++) {
        const row_task row = row_of_tile(variant, &job, tile, columns, r);
        const char *src = (const char *)job.src + row.offset * src_size;
        const char *dst = (char *)job.dst + row.offset * dst_size;
        bool stream = may_stream && can_stream(dst, dst_size, cols);
        if (tile->ahead)
            vec_prefetch_run(src, tile->ahead * src_size, cols * src_size);
        int64_t col = 0;
        if (cols >= COLS_WORTH_ALIGNING) /* align the input or the output, whichever has more vectors */
            col =
                stream || dst_size >= src_size ? cols_to_align(dst, dst_size) : cols_to_align(src, src_size);
        if (col > 0)
            map_at(variant, &row, 0, BLOCK, false);
        if (stream)
            col = stream_blocks(variant, &row, col, cols);
        for (; col <= last; col += BLOCK) {
            if (prefetch)
                vec_prefetch_output(dst + col * dst_size, OUTPUT_AHEAD, BLOCK * dst_size);
            map_at(variant, &row, col, BLOCK, false);
        }
        if (col < cols)
            map_at(variant, &row, last, BLOCK, false);
    }
    if (may_stream)
        vec_finish_streams();
}

VEC_INLINE void map_rows(map_variant variant, tile_task task)
{
    if (!task.is_short) {
        map_long_rows(variant, task.job, task.tile, task.columns, task.stream);
        return;
    }
    for (int64_t r = 0; r < task.tile->rows; r++) {
        row_task row = row_of_tile(variant, task.job, task.tile, task.columns, r);
        map_at(variant, &row, 0, task.tile->cols & (BLOCK - 1), false);
    }
}

/* If the job has the given types and the default rounding, maps the tile with a loop that is specialised for
 * them. Returns whether it did. */
VEC_INLINE bool map_if_types(kern_dtype src_type, kern_dtype dst_type, tile_task task)
{
    if (VEC_LANES == 1) /* the scalar tier gains too little for the added code */
        return false;
    const kerni_map_job *job = task.job;
    if (job->src_type != src_type || job->dst_type != dst_type || job->params.rounding != KERN_ROUND_THEN_ADD)
        return false;
    /* Between two float types the codes, if any, are bytes, and u8 and i8 take the same path. */
    kern_dtype code_type = kerni_is_code(dst_type) ? dst_type : kerni_is_code(src_type) ? src_type : KERN_U8;
    map_rows((map_variant){.src_type = src_type,
                           .dst_type = dst_type,
                           .code_type = code_type,
                           .rounding = KERN_ROUND_THEN_ADD,
                           .by_column = task.by_column},
             task);
    return true;
}

VEC_INLINE void map_any_variant(tile_task task)
{
    const kerni_map_job *job = task.job;
    map_rows((map_variant){.src_type = job->src_type,
                           .dst_type = job->dst_type,
                           .code_type = job->code_type,
                           .rounding = job->params.rounding,
                           .by_column = task.by_column},
             task);
}

/* Each kind of tile has a function of its own, so that none pays for the registers and the stack of the
 * others. */
KERNI_NOINLINE void map_any_tile(const kerni_map_job *job, const kerni_tile *tile,
                                 const kerni_columns *columns, bool stream)
{
    if (tile->cols < BLOCK)
        map_any_variant((tile_task){
            .job = job, .tile = tile, .columns = columns, .is_short = true, .by_column = columns != NULL});
    else if (columns)
        map_any_variant(
            (tile_task){.job = job, .tile = tile, .columns = columns, .stream = stream, .by_column = true});
    else
        map_any_variant((tile_task){.job = job, .tile = tile, .stream = stream});
}

KERNI_NOINLINE void map_short_tile(const kerni_map_job *job, const kerni_tile *tile)
{
    if (!map_common_variants((tile_task){.job = job, .tile = tile, .is_short = true}))
        map_any_tile(job, tile, NULL, false);
}

KERNI_NOINLINE void map_long_tile(const kerni_map_job *job, const kerni_tile *tile, bool stream)
{
    if (!map_common_variants((tile_task){.job = job, .tile = tile, .stream = stream}))
        map_any_tile(job, tile, NULL, stream);
}

KERNI_NOINLINE void map_tile_by_column(const kerni_map_job *job, const kerni_tile *tile,
                                       const kerni_columns *columns, bool stream)
{
    if (tile->cols < BLOCK ||
        !map_common_variants(
            (tile_task){.job = job, .tile = tile, .columns = columns, .stream = stream, .by_column = true}))
        map_any_tile(job, tile, columns, stream);
}

VEC_INLINE void map_tile(const kerni_map_job *job, const kerni_tile *tile, const kerni_columns *columns,
                         bool stream)
{
    if (columns)
        map_tile_by_column(job, tile, columns, stream);
    else if (tile->cols < BLOCK)
        map_short_tile(job, tile);
    else
        map_long_tile(job, tile, stream);
}

#endif
