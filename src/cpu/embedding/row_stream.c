#include "cpu/embedding/row_stream.h"

/* The stream asks for at most so many lines of a row. The CPU's own prefetcher finds the rest. */
enum { MOST_LINES = 16 };

/* Asks for so many `lines` of each row: the last of them at the offset `last`, and the others from the row's
 * start on. Each line has an instruction of its own: a loop that walked along the row would make the CPU's
 * stride prefetcher run past the row's end. */
KERNI_INLINE void prefetch_lines(kern_dtype type, const void *indices, kerni_span positions, kern_rows rows,
                                 int64_t last, int64_t lines)
{
    __asm__ volatile(""); /* or gcc drops the calls of a function that only prefetches, as having no effect */
    for (int64_t i = positions.begin; i < positions.end; i++) {
        const uint64_t row =
            (uintptr_t)rows.data + (uint64_t)kerni_index_at(type, indices, i) * (uint64_t)rows.stride_bytes;
        UNROLL
        for (int64_t line = 0; line < lines - 1; line++)
            kerni_prefetch_line(KERNI_TO_L2, row + (uint64_t)line * KERNI_LINE);
        kerni_prefetch_line(KERNI_TO_L2, row + (uint64_t)last);
    }
}

KERNI_INLINE void prefetch_rows_as(kern_dtype type, const void *indices, kerni_span positions, kern_rows rows)
{
    const int64_t bytes = kerni_layout(rows.format, rows.dim).bytes;
    const uint64_t places = (uintptr_t)rows.data | (uintptr_t)rows.stride_bytes | KERNI_LINE;
    const int64_t latest_start =
        KERNI_LINE - (int64_t)(places & -places); /* of a row within its first line */
#define LINES(n)                                                                                             \
    case n: prefetch_lines(type, indices, positions, rows, bytes - 1, n); break;
    switch (kerni_min(kerni_divide_up(latest_start + bytes, KERNI_LINE), MOST_LINES)) {
        /* clang-format off */
        LINES(1) LINES(2) LINES(3) LINES(4) LINES(5) LINES(6) LINES(7) LINES(8)
        LINES(9) LINES(10) LINES(11) LINES(12) LINES(13) LINES(14) LINES(15) LINES(MOST_LINES)
        /* clang-format on */
    }
#undef LINES
}

void kerni_prefetch_rows(const kern_rows *rows, kern_dtype index_type, const void *indices,
                         kerni_span positions)
{
    if (index_type == KERN_I32)
        prefetch_rows_as(KERN_I32, indices, positions, *rows);
    else
        prefetch_rows_as(KERN_I64, indices, positions, *rows);
}

void kerni_prefetch_few_rows(const kern_rows *rows, kern_dtype index_type, const void *indices,
                             kerni_span positions)
{
    const int64_t bytes = kerni_layout(rows->format, rows->dim).bytes;
    for (int64_t i = positions.begin; i < positions.end; i++) {
        const uint64_t offset =
            (uint64_t)kerni_index_at(index_type, indices, i) * (uint64_t)rows->stride_bytes;
        kerni_prefetch_row(KERNI_TO_L1, kerni_address((uintptr_t)rows->data + offset), bytes);
    }
}

static void prefetch_remapped_rows(const kern_table *table, const kern_bags *bags, kerni_span positions)
{
    enum { AT_ONCE = 64 };
    int64_t rows[AT_ONCE];
    while (positions.begin < positions.end) {
        int64_t count = 0;
        for (; count < AT_ONCE && positions.begin < positions.end; positions.begin++) {
            rows[count] =
                kerni_row_of_index(table, kerni_index_at(bags->index_type, bags->indices, positions.begin));
            count += rows[count] >= 0;
        }
        kerni_prefetch_rows(&table->rows, KERN_I64, rows, (kerni_span){0, count});
    }
}

static void prefetch_all_rows(const kern_rows *rows)
{
    const int64_t bytes = kerni_layout(rows->format, rows->dim).bytes;
    if (bytes + KERNI_LINE > rows->stride_bytes)
        for (int64_t at = 0; at < rows->count * rows->stride_bytes; at += KERNI_LINE)
            kerni_prefetch_line(KERNI_TO_L2, (uintptr_t)rows->data + at);
    else
        for (int64_t row = 0; row < rows->count; row++)
            kerni_prefetch_row(KERNI_TO_L2, kerni_row(rows, row), bytes);
}

KERNI_INLINE void enter_feature(kerni_row_stream *stream, int64_t feature)
{
    stream->feature = feature;
    stream->end = kerni_min(kerni_feature_start(stream->job, feature + 1), stream->final_end);
    stream->lookups = stream->end - stream->next;
}

kerni_row_stream kerni_open_row_stream(const kerni_lookup_job *job, int64_t feature, kerni_span positions)
{
    kerni_row_stream stream = {.job = job,
                               .next = positions.begin,
                               .final_end = positions.end,
                               .is_short = positions.end - positions.begin <= KERNI_FEW_ROWS};
    enter_feature(&stream, feature);
    return stream;
}

KERNI_INLINE void advance_as(kern_dtype type, kerni_row_stream *stream, int64_t until)
{
    const kern_bags *bags = &stream->job->bags;
    while (stream->next < until) {
        if (stream->next == stream->end)
            enter_feature(stream, stream->feature + 1);
        const kern_table *table = kerni_table_of(stream->job, stream->feature);
        kerni_span positions = {stream->next, kerni_min(until, stream->end)};
        if (kerni_prefetches_whole_table(table, stream->lookups)) {
            prefetch_all_rows(&table->rows);
            positions.end = stream->end;
        } else if (table->remap_count > 0) {
            prefetch_remapped_rows(table, bags, positions);
        } else if (stream->is_short) {
            kerni_prefetch_few_rows(&table->rows, type, bags->indices, positions);
        } else {
            prefetch_rows_as(type, bags->indices, positions, table->rows);
        }
        stream->next = positions.end;
    }
}

void kerni_advance_row_stream(kerni_row_stream *stream, int64_t until)
{
    if (stream->job->bags.index_type == KERN_I32)
        advance_as(KERN_I32, stream, kerni_min(until, stream->final_end));
    else
        advance_as(KERN_I64, stream, kerni_min(until, stream->final_end));
}
