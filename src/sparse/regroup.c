/* Regrouping blocks of columns. Each output becomes a list of blocks to set side by side, and then a list of
 * the blocks that several moves write, to be summed. */
#include "cpu/sparse/drivers.h"
#include "entry/regions.h"
#include "entry/sort.h"
#include "profile/logged_call.h"
#include "runtime/arena.h"

typedef struct regrouping {
    kern_rows *srcs, *dsts; /* checked copies */
    int64_t src_count, dst_count;
    const kern_column_move *moves;
    const kern_column_move **sorted; /* those that have columns, in the order of the outputs' columns */
    int64_t sorted_count;
    kerni_column_block *copied, *summed;
    kerni_region *regions;
} regrouping;

/* Copies and checks the matrices of the argument `name`. All must be like the first output. */
static kern_status read_matrices(const char *name, const kern_rows *theirs, int64_t count,
                                 const kern_rows *like, kern_rows *ours, kerni_regions *regions)
{
    for (int64_t k = 0; k < count; k++) {
        ours[k] = theirs[k];
        kerni_array extent = {.name = name};
        KERNI_TRY_AS(kerni_check_matrix(&ours[k], true, &extent), "%s[%" PRId64 "].", name, k);
        if (ours[k].format != like->format)
            return KERNI_FAIL(KERN_UNSUPPORTED, "%s[%" PRId64 "].format is %s, but that of dsts[0] is %s",
                              name, k, kerni_traits(ours[k].format)->name, kerni_traits(like->format)->name);
        KERNI_REQUIRE(ours[k].count == like->count,
                      "%s[%" PRId64 "].count is %" PRId64 ", but that of dsts[0] is %" PRId64, name, k,
                      ours[k].count, like->count);
        KERNI_TRY(kerni_add_region(regions, k, extent));
    }
    return KERN_OK;
}

static kern_status check_place(const char *side, const kern_rows *matrices, int64_t count, int64_t number,
                               int64_t column, int64_t width)
{
    KERNI_REQUIRE(number >= 0 && number < count, "%s is %" PRId64 ", but there are %" PRId64 " %ss", side,
                  number, count, side);
    KERNI_REQUIRE(column >= 0 && column <= matrices[number].dim - width,
                  "%s_column is %" PRId64 " with a width of %" PRId64 ", but %ss[%" PRId64 "] has %" PRId64
                  " columns",
                  side, column, width, side, number, matrices[number].dim);
    return KERN_OK;
}

/* Messages start with a field's name, so that the caller can prefix the argument's name. */
static kern_status check_move(const regrouping *r, const kern_column_move *m)
{
    KERNI_REQUIRE(m->width >= 0, "width must not be negative: %" PRId64, m->width);
    KERNI_TRY(check_place("src", r->srcs, r->src_count, m->src, m->src_column, m->width));
    return check_place("dst", r->dsts, r->dst_count, m->dst, m->dst_column, m->width);
}

/* Moves to the same columns keep their order, which is that of the sum. */
static bool comes_before(const void *first, const void *second)
{
    const kern_column_move *a = *(const kern_column_move *const *)first,
                           *b = *(const kern_column_move *const *)second;
    return a->dst != b->dst                 ? a->dst < b->dst
           : a->dst_column != b->dst_column ? a->dst_column < b->dst_column
                                            : a < b;
}

static bool have_one_target(const kern_column_move *a, const kern_column_move *b)
{
    return a->dst == b->dst && a->dst_column == b->dst_column && a->width == b->width;
}

static kern_status read_moves(regrouping *r, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        KERNI_TRY_AS(check_move(r, &r->moves[i]), "moves[%" PRId64 "].", i);
        if (r->moves[i].width > 0)
            r->sorted[r->sorted_count++] = &r->moves[i];
    }
    const kern_column_move *spare;
    kerni_sort_in_place(r->sorted, r->sorted_count, sizeof(void *), &spare, comes_before);
    for (int64_t i = 1; i < r->sorted_count; i++) {
        const kern_column_move *a = r->sorted[i - 1], *b = r->sorted[i];
        KERNI_REQUIRE(a->dst != b->dst || a->dst_column + a->width <= b->dst_column || have_one_target(a, b),
                      "moves[%td] and moves[%td] write some of the same columns, but not all", a - r->moves,
                      b - r->moves);
    }
    return KERN_OK;
}

/* Appends `bytes` to each row of the job's output. Neighbours in one source become one block. */
static void append(kerni_columns_job *job, const char *from, int64_t stride_bytes, int64_t bytes)
{
    kerni_column_block *last = job->block_count > 0 ? &job->blocks[job->block_count - 1] : NULL;
    if (last && last->from && last->from + last->bytes == from && last->stride_bytes == stride_bytes)
        last->bytes += bytes;
    else if (bytes > 0)
        job->blocks[job->block_count++] = (kerni_column_block){
            .from = from, .stride_bytes = stride_bytes, .start = job->row_bytes, .bytes = bytes};
    job->row_bytes += bytes;
}

/* Writes output `k`, whose moves start at `*next` in the sorted list, and advances that past them. */
static kern_status write_output(kern_context *ctx, const regrouping *r, int64_t k, int64_t *next)
{
    const int64_t size = kerni_traits(r->dsts[k].format)->bits / 8;
    kerni_columns_job copy = {.blocks = r->copied, .dst = r->dsts[k]},
                      sum = {.blocks = r->summed, .dst = r->dsts[k]};
    for (int64_t i = *next; i < r->sorted_count && r->sorted[i]->dst == k; *next = ++i) {
        const kern_column_move *m = r->sorted[i];
        const kerni_column_block block = {.from = kerni_row(&r->srcs[m->src], 0) + m->src_column * size,
                                          .stride_bytes = r->srcs[m->src].stride_bytes,
                                          .start = m->dst_column * size,
                                          .bytes = m->width * size};
        const bool is_first = block.start >= copy.row_bytes;
        if (is_first) {
            append(&copy, NULL, 0, block.start - copy.row_bytes);
            append(&copy, block.from, block.stride_bytes, block.bytes);
        }
        if (!is_first || (i + 1 < r->sorted_count && have_one_target(m, r->sorted[i + 1]))) {
            sum.blocks[sum.block_count++] = block;
            sum.row_bytes += is_first ? block.bytes : 0;
        }
    }
    append(&copy, NULL, 0, copy.dst.dim * size - copy.row_bytes);
    KERNI_TRY(KERNI_KERNEL(ctx, columns)(ctx, &copy));
    return sum.block_count > 0 ? KERNI_KERNEL(ctx, columns_sum)(ctx, &sum) : KERN_OK;
}

static kern_status regroup(kern_context *ctx, regrouping *r, const kern_rows *srcs, const kern_rows *dsts,
                           int64_t move_count)
{
    kerni_regions outputs = {.at = r->regions}, inputs = {.at = r->regions + r->dst_count};
    KERNI_TRY(read_matrices("dsts", dsts, r->dst_count, dsts, r->dsts, &outputs));
    KERNI_TRY(read_matrices("srcs", srcs, r->src_count, dsts, r->srcs, &inputs));
    const kerni_clash clash = kerni_find_clash(outputs, inputs);
    KERNI_REQUIRE(!clash.output, "dsts[%" PRId64 "].data overlaps %s[%" PRId64 "].data", clash.output->table,
                  clash.other->array.name, clash.other->table);
    KERNI_TRY(read_moves(r, move_count));
    for (int64_t k = 0, next = 0; k < r->dst_count && dsts->count > 0; k++)
        KERNI_TRY(write_output(ctx, r, k, &next));
    return KERN_OK;
}

static void take_arrays(kerni_arena *a, regrouping *r, int64_t move_count)
{
    r->srcs = kerni_take(a, r->src_count, sizeof(kern_rows));
    r->dsts = kerni_take(a, r->dst_count, sizeof(kern_rows));
    r->regions = kerni_take(a, r->src_count + r->dst_count, sizeof(kerni_region));
    r->sorted = kerni_take(a, move_count, sizeof(void *));
    r->copied = kerni_take(a, 2 * move_count + 1, sizeof(kerni_column_block)); /* zeros may surround each */
    r->summed = kerni_take(a, move_count, sizeof(kerni_column_block));
}

kern_status kern_columns_regroup(kern_context *ctx, const kern_rows *srcs, int64_t src_count,
                                 const kern_column_move *moves, int64_t move_count, const kern_rows *dsts,
                                 int64_t dst_count)
{
    KERNI_LOG(kern_columns_regroup, ctx, srcs, src_count, moves, move_count, dsts, dst_count);
    KERNI_REQUIRE_PARTS(src_count);
    KERNI_REQUIRE_PARTS(dst_count);
    KERNI_REQUIRE(move_count >= 0 && move_count <= KERNI_MAX_PARTS,
                  "move_count must be in [0, 2^24], not %" PRId64, move_count);
    KERNI_REQUIRE(srcs && dsts && (moves || move_count == 0), "%s must not be NULL",
                  !srcs   ? "srcs"
                  : !dsts ? "dsts"
                          : "moves");
    regrouping r = {.src_count = src_count, .dst_count = dst_count, .moves = moves};
    kerni_arena needed = {0};
    take_arrays(&needed, &r, move_count);
    void *memory;
    KERNI_TRY(kerni_plan_memory_borrow(ctx, needed.used, &memory));
    take_arrays(&(kerni_arena){.memory = memory}, &r, move_count);
    const kern_status status = regroup(ctx, &r, srcs, dsts, move_count);
    kerni_scratch_return(ctx, memory);
    return status;
}
