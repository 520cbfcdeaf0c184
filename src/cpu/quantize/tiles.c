#include "cpu/quantize/tiles.h"

kerni_axis kerni_axis_to_split(kerni_shape shape, int32_t shares)
{
    int64_t enough = (int64_t)KERNI_EVEN_SPLIT * shares;
    if (shape.outer >= enough)
        return KERNI_OUTER;
    if (shape.channels >= enough)
        return KERNI_CHANNELS;
    return kerni_tiles_by_column(shape) ? KERNI_OUTER : KERNI_INNER;
}

kerni_box kerni_box_of_share(kerni_shape shape, kerni_axis axis, int32_t index, int32_t shares)
{
    kerni_box box = {.outer = {0, shape.outer}, .channels = {0, shape.channels}, .inner = {0, shape.inner}};
    if (axis == KERNI_OUTER)
        box.outer = kerni_share(shape.outer, 1, index, shares);
    else if (axis == KERNI_CHANNELS)
        box.channels = kerni_share(shape.channels, 1, index, shares);
    else
        box.inner = kerni_share(shape.inner, KERNI_LINE, index, shares);
    return box;
}

void kerni_visit_by_row(kerni_shape shape, kerni_box box, kerni_tile_visitor *visit, void *state)
{
    kerni_tile tile = {.rows = box.channels.end - box.channels.begin,
                       .cols = box.inner.end - box.inner.begin,
                       .stride = shape.inner,
                       .channel = box.channels.begin,
                       .column = box.inner.begin};
    for (int64_t o = box.outer.begin; o < box.outer.end && tile.cols > 0; o++) {
        tile.offset = (o * shape.channels + tile.channel) * shape.inner + tile.column;
        visit(state, &tile);
    }
}

/* How many rows of `period` elements to join into one row of a tile. Wide rows keep vectors full, most of all
 * at a multiple of 64 elements. But each column costs set-up, which many rows should share. */
static int64_t rows_to_fold(int64_t rows, int64_t period)
{
    enum { SET_UP_ROWS = 256, WIDE = 256, WIDEST_BLOCK = 64 };
    int64_t for_whole_blocks = WIDEST_BLOCK / kerni_min(period & -period, WIDEST_BLOCK);
    int64_t fold =
        kerni_min(KERNI_TILE_COLS / period, kerni_max(rows / SET_UP_ROWS, (WIDE + period - 1) / period));
    if (fold >= for_whole_blocks)
        fold -= fold % for_whole_blocks;
    return kerni_min(fold, rows);
}

void kerni_visit_by_column(kerni_shape shape, kerni_box box, kerni_tile_visitor *visit, void *state)
{
    int64_t period = shape.channels * shape.inner, rows = box.outer.end - box.outer.begin;
    int64_t offset = box.outer.begin * period;
    if (rows > 1 && box.channels.end - box.channels.begin == shape.channels && period <= KERNI_TILE_COLS) {
        int64_t fold = rows_to_fold(rows, period), width = fold * period;
        visit(state, &(kerni_tile){.offset = offset, .rows = rows / fold, .cols = width, .stride = width});
        if (rows % fold > 0)
            visit(state, &(kerni_tile){.offset = offset + rows / fold * width,
                                       .rows = 1,
                                       .cols = rows % fold * period});
        return;
    }
    int64_t tile_channels = KERNI_TILE_COLS / shape.inner;
    for (int64_t c = box.channels.begin; c < box.channels.end && rows > 0; c += tile_channels) {
        int64_t cols = kerni_min(tile_channels, box.channels.end - c) * shape.inner;
        visit(state, &(kerni_tile){.offset = offset + c * shape.inner,
                                   .rows = rows,
                                   .cols = cols,
                                   .stride = period,
                                   .channel = c});
    }
}
