/* The loop around every elementwise kernel. A file that includes this header defines map_block() and
 * map_common_variants(), and its kernel calls map_tile().
 *
 * From the outside in: map_tile() picks a variant of the loop, map_rows() walks the tile, map_at() gathers
 * what one block needs, and map_block() does the arithmetic. A flat kernel calls map_flat() in place of
 * map_tile().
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
    bool is_common; /* the other fields are constants, and long rows get an unrolled loop */
} map_variant;

/* The parameters of each lane. A kernel pays only for the fields that it reads. */
typedef struct lane_params {
    floats scale, inverse;
    ints zero_point;
} lane_params;

/* One block's work. */
typedef struct block_task {
    lane_params params;
    const kerni_map_job *job;
    int64_t offset;      /* of the block's first element in the tensor */
    int64_t row, column; /* the first element's channel and inner index; not valid by column */
    int64_t count;
    const char *src;
    destination dst;
    /* If it is not NULL, map_block() may take a shortcut that is wrong for rare inputs. It must then tell
     * note_doubts() of such inputs, and the block will be mapped again with NULL here. */
    vint *doubts;
} block_task;

/* Any 16-bit lane of `evidence` that is INT16_MIN casts doubt on the block. */
VEC_INLINE void note_doubts(const block_task *task, vint evidence)
{
    *task->doubts = vint_min_signed(2, *task->doubts, evidence);
}

VEC_INLINE void map_block(map_variant variant, const block_task *task);

/* One tile's work: the arguments of a kerni_map_kernel. */
typedef struct tile_task {
    const kerni_map_job *job;
    const kerni_tile *tile;
    const kerni_columns *columns;
    bool stream;
    /* The rest are compile-time constants. */
    bool by_column;
    bool is_short; /* a row is less than a block */
    bool is_flat;  /* the tile is a flat kernel's array, of a vector or more */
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

VEC_INLINE block_task block_of_row(map_variant variant, const row_task *row, int64_t col, int64_t count,
                                   bool stream)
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
    return task;
}

VEC_INLINE void map_at(map_variant variant, const row_task *row, int64_t col, int64_t count, bool stream)
{
    const block_task task = block_of_row(variant, row, col, count, stream);
    map_block(variant, &task);
}

/* Aligning a row costs an extra block. Streaming a row that is not whole lines costs two slow partial
 * lines. */
enum { COLS_WORTH_ALIGNING = 16 * BLOCK, COLS_WORTH_STREAMING = 2048, COLS_WORTH_SPLITTING = 65536 };

/* The columns before the next cache line, or before the next multiple of a block if that is less. */
VEC_INLINE int64_t cols_to_align(const char *row, int64_t size)
{
    return kerni_bytes_to_align(row, kerni_min(KERNI_LINE, BLOCK * size)) >> __builtin_ctzll((uint64_t)size);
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
    const bool prefetch =
        VEC_BYTES == 32 && !variant.by_column && kerni_dtype_size(variant.src_type) == 4 && !kerni_on_zen4();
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

/* Whether the job's codes are bytes that saturate before their type does. */
VEC_INLINE bool has_narrow_range(const kern_qparams *params)
{
    return (uint32_t)params->qmax - (uint32_t)params->qmin < UINT8_MAX;
}

/* Maps blocks from `col` on, four at a time, and lets map_block() take shortcuts. Returns the column where it
 * stopped, because fewer blocks were left or because a shortcut was in doubt. */
VEC_INLINE int64_t map_blocks_with_shortcuts(map_variant variant, const row_task *row, int64_t col,
                                             int64_t cols, bool prefetch)
{
    const int64_t dst_size = kerni_dtype_size(variant.dst_type);
    const char *dst = (char *)row->job->dst + row->offset * dst_size;
    for (const int64_t last = cols - 4 * BLOCK; col <= last; col += 4 * BLOCK) {
        if (prefetch) {
            UNROLL
            for (int64_t i = 0; i < 4; i++)
                vec_prefetch_output(dst + (col + i * BLOCK) * dst_size, OUTPUT_AHEAD, BLOCK * dst_size);
        }
        vint doubts = vint_splat(0);
        UNROLL
        for (int64_t i = 0; i < 4; i++) {
            block_task task = block_of_row(variant, row, col + i * BLOCK, BLOCK, false);
            task.doubts = &doubts;
            map_block(variant, &task);
        }
        if (__builtin_expect(vint_any_equal_i16(doubts, vint_splat(INT32_MIN | 0x8000)), 0))
            break;
    }
    return col;
}

/* Maps what an aligned, streaming or unrolled loop can of the start of a row. Returns the column where it
 * stopped. */
VEC_INLINE int64_t map_bulk_of_row(map_variant variant, const row_task *row, int64_t cols, bool may_stream,
                                   bool prefetch)
{
    const int64_t src_size = kerni_dtype_size(variant.src_type),
                  dst_size = kerni_dtype_size(variant.dst_type);
    const char *src = (const char *)row->job->src + row->offset * src_size;
    const char *dst = (char *)row->job->dst + row->offset * dst_size;
    const bool stream = may_stream && can_stream(dst, dst_size, cols);
    int64_t col = 0;
    if (cols >= COLS_WORTH_ALIGNING) /* align the input or the output, whichever has more vectors */
        col = stream || dst_size >= src_size ? cols_to_align(dst, dst_size) : cols_to_align(src, src_size);
    if (col > 0)
        map_at(variant, row, 0, BLOCK, false);
    if (stream)
        return stream_blocks(variant, row, col, cols);
    /* The shortcut to bytes leaves all clamping to the saturation of their type. */
    if (variant.is_common && !variant.by_column && (dst_size > 1 || !has_narrow_range(&row->job->params)))
        return map_blocks_with_shortcuts(variant, row, col, cols, prefetch);
    return col;
}

/* Maps a row of at least BLOCK columns. With `prefetch`, it asks for its output early. */
VEC_INLINE void map_long_row(map_variant variant, const row_task *row, int64_t cols, bool may_stream,
                             bool prefetch)
{
    const int64_t dst_size = kerni_dtype_size(variant.dst_type), last = cols - BLOCK;
    int64_t col = 0;
    if (VEC_LANES > 1 &&
        (cols >= 4 * BLOCK || may_stream)) /* a single lane has nothing to align or to stream */
        col = map_bulk_of_row(variant, row, cols, may_stream, prefetch);
    for (; col < cols; col += BLOCK) {
        if (prefetch)
            vec_prefetch_output(row->job->dst, (row->offset + col) * dst_size + OUTPUT_AHEAD,
                                BLOCK * dst_size);
        map_at(variant, row, kerni_min(col, last), BLOCK, false);
    }
}

VEC_INLINE void map_long_rows(map_variant variant, const kerni_map_job *shared_job,
                              const kerni_tile *shared_tile, const kerni_columns *columns, bool may_stream)
{
    const kerni_map_job job = *shared_job; /* copies that no store can alias, and so stay in registers */
    const kerni_tile tile = *shared_tile;
    const int64_t cols = tile.cols, src_size = kerni_dtype_size(variant.src_type);
    const bool prefetch = kerni_on_intel();
    for (int64_t r = 0; r < tile.rows; r++) {
        const row_task row = row_of_tile(variant, &job, &tile, columns, r);
        if (tile.ahead)
            vec_prefetch_run(job.src, (row.offset + tile.ahead) * src_size, cols * src_size);
        map_long_row(variant, &row, cols, may_stream, prefetch);
    }
    if (may_stream)
        vec_finish_streams();
}

/* Copies VEC_LANES elements of `size` bytes, in one piece so that a load can take them from the store. */
VEC_INLINE void copy_lanes(int64_t size, char *to, const char *from)
{
    if (size == 4)
        vint_store(to, vint_load(from));
    else
        memcpy(to, from, (size_t)(size * VEC_LANES));
}

/* Maps a row of a vector or more, but less than a block, as one block whose vectors overlap. That needs no
 * partial loads and stores, which are slow without masks. */
VEC_INLINE void map_overlapping_vectors(map_variant variant, const row_task *row, int64_t cols)
{
    const int64_t src_size = kerni_dtype_size(variant.src_type),
                  dst_size = kerni_dtype_size(variant.dst_type);
    const int64_t last = cols - VEC_LANES;
    const int64_t starts[] = {0, kerni_min(VEC_LANES, last), kerni_min(2 * VEC_LANES, last), last};
    block_task task = block_of_row(variant, row, 0, BLOCK, false);
    const char *src = task.src;
    char *dst = task.dst.at;
    ints input, output;
    EACH_VECTOR (k)
        copy_lanes(src_size, (char *)&input + k * VEC_LANES * src_size, src + starts[k] * src_size);
    task.src = (const char *)&input;
    task.dst.at = (char *)&output;
    map_block(variant, &task);
    EACH_VECTOR (k)
        copy_lanes(dst_size, dst + starts[k] * dst_size, (const char *)&output + k * VEC_LANES * dst_size);
}

/* Replaces the range [0, 0] by all of the code type. */
VEC_INLINE kern_qparams with_codes_spelled_out(kern_qparams params, kern_dtype code_type)
{
    if (params.qmin == 0 && params.qmax == 0) {
        params.qmin = kerni_lowest_code(code_type);
        params.qmax = kerni_highest_code(code_type);
    }
    return params;
}

VEC_INLINE void map_rows(map_variant variant, tile_task task)
{
    if (task.is_flat) {
        /* gcc would copy a whole job through the stack, which takes several times as long as a short call. */
        const kerni_map_job *flat = task.job;
        const kerni_map_job job = {.src_type = flat->src_type,
                                   .dst_type = flat->dst_type,
                                   .code_type = flat->code_type,
                                   .src = flat->src,
                                   .dst = flat->dst,
                                   .params = with_codes_spelled_out(flat->params, variant.code_type)};
        const row_task row = row_of_tile(variant, &job, task.tile, NULL, 0);
        if (task.tile->cols < BLOCK)
            map_overlapping_vectors(variant, &row, task.tile->cols);
        else
            map_long_row(variant, &row, task.tile->cols, false, kerni_on_intel());
    } else if (task.is_short) {
        for (int64_t r = 0; r < task.tile->rows; r++) {
            row_task row = row_of_tile(variant, task.job, task.tile, task.columns, r);
            map_at(variant, &row, 0, task.tile->cols & (BLOCK - 1), false);
        }
    } else {
        map_long_rows(variant, task.job, task.tile, task.columns, task.stream);
    }
}

/* If the job has the given types and rounding, maps the tile with a loop that is specialised for them.
 * Returns whether it did. */
VEC_INLINE bool map_if_variant(kern_dtype src_type, kern_dtype dst_type, kern_rounding rounding,
                               tile_task task)
{
    if (VEC_LANES == 1) /* the scalar tier gains too little for the added code */
        return false;
    const kerni_map_job *job = task.job;
    if (job->src_type != src_type || job->dst_type != dst_type || job->params.rounding != rounding)
        return false;
    /* Between two float types the codes, if any, are bytes, and u8 and i8 take the same path. */
    kern_dtype code_type = kerni_is_code(dst_type) ? dst_type : kerni_is_code(src_type) ? src_type : KERN_U8;
    map_rows((map_variant){.src_type = src_type,
                           .dst_type = dst_type,
                           .code_type = code_type,
                           .rounding = rounding,
                           .by_column = task.by_column,
                           .is_common = true},
             task);
    return true;
}

/* map_if_variant() with the default rounding. */
VEC_INLINE bool map_if_types(kern_dtype src_type, kern_dtype dst_type, tile_task task)
{
    return map_if_variant(src_type, dst_type, KERN_ROUND_THEN_ADD, task);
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

VEC_INLINE kerni_map_job flat_job(kern_dtype src_type, const void *src, kern_dtype dst_type, void *dst,
                                  const kern_qparams *params)
{
    kerni_map_job job =
        kerni_map(src_type, src, dst_type, dst, kerni_is_code(src_type) ? src_type : dst_type);
    job.params = *params;
    return job;
}

VEC_OUTLINE kern_status map_flat_as_tile(kern_dtype src_type, const void *src, kern_dtype dst_type, void *dst,
                                         int64_t n, const kern_qparams *params)
{
    kerni_map_job job = flat_job(src_type, src, dst_type, dst, params);
    job.params = with_codes_spelled_out(job.params, job.code_type);
    map_tile(&job, &(kerni_tile){.rows = 1, .cols = n}, NULL, false);
    return KERN_OK;
}

/* The body of a kerni_flat_map_kernel. For the common variants, its job never leaves the registers. */
VEC_INLINE kern_status map_flat(kern_dtype src_type, const void *src, kern_dtype dst_type, void *dst,
                                int64_t n, const kern_qparams *params)
{
    const kerni_map_job job = flat_job(src_type, src, dst_type, dst, params);
    const kerni_tile tile = {.rows = 1, .cols = n};
    if (n >= VEC_LANES && map_common_variants((tile_task){.job = &job, .tile = &tile, .is_flat = true}))
        return KERN_OK;
    return map_flat_as_tile(src_type, src, dst_type, dst, n, params);
}

#endif
