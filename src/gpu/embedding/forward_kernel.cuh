/* The forward's kernel. A block takes a tile: some neighbouring bags of one feature.
 *
 * First each thread resolves a lookup to its row's address, and stages the address in shared memory. So the
 * chain of loads from offset to index is paid once for the whole tile. Then the threads divide among the
 * bags, each taking the same few bytes of every row. The threads of a bag, its lanes, exchange nothing, so
 * their number need not be a power of two. */
#ifndef KERNI_GPU_EMBEDDING_FORWARD_KERNEL_CUH
#define KERNI_GPU_EMBEDDING_FORWARD_KERNEL_CUH

#include "gpu/embedding/cache/view.cuh"
#include "gpu/embedding/row_sums.cuh"
#include "gpu/tuning.cuh"

namespace kerni
{

constexpr int MOST_LANES = 64;        /* of a panel */
constexpr int MOST_TILE_BAGS = BLOCK; /* so that a thread checks one offset */
constexpr int MOST_STAGED = 1024;     /* the slots for lookups in shared memory */

/* A feature's columns, or as many of them as MOST_LANES threads can take. */
struct alignas(16) panel {
    kern_table table;
    int64_t feature;
    int64_t codes, header; /* bytes from the start of a row */
    int64_t out_column;    /* in the output's row, or in a row of the feature's dense block */
    int lanes, bags_at_once;
    int columns, mantissa_bits;
    bool reports; /* whether it reports bad indices, as only the first panel of a feature does */
};

/* A panel is cut into parts, which take its tiles in turn. Each block of the grid takes one part. */
struct forward_task {
    batch b;
    const panel *panels; /* the panels that this launch takes */
    int parts;           /* of each panel, if every feature has as many bags */
    int passes;          /* a tile has `passes` times `bags_at_once` bags, up to MOST_TILE_BAGS */

    /* If features have batch sizes of their own: the number of each panel's first part, and then of all. */
    const int64_t *first_parts;
    int64_t panel_count;
};

/* What a block needs to know of its part. It lies in shared memory, since the kernels have no registers to
 * spare. Without pooling, each of the feature's positions counts as a bag. */
struct alignas(16) part_plan {
    char *out;                /* the panel's first column, in the output's first row */
    int64_t out_stride;       /* in bytes */
    int64_t begin, step, end; /* the first output rows of its tiles */
    int64_t first_bag;        /* of the feature, among those of all features */
    unsigned panel;
};

struct forward_stage {
    staged_lookup lookups[MOST_STAGED];
    int64_t starts[MOST_TILE_BAGS + 1]; /* the tile's offsets */
    part_plan part;
};

DEVICE int tile_bags(int bags_at_once, int passes) { return min(passes * bags_at_once, MOST_TILE_BAGS); }

/* What one thread does for one panel. */
template <typename Sums, int IN_FLIGHT, bool CACHED> struct panel_worker {
    const batch &b;
    const cache_view &cache;
    const panel *panels;
    forward_stage &stage;
    int bags_at_once;
    int own_bag; /* among the `bags_at_once`; past the end of any tile if the thread is left over */
    lane_place place;
    unsigned out_start; /* the bytes from the panel's first column in the output to the thread's */

    __device__ panel_worker(const forward_task &task, const cache_view &view, forward_stage &shared)
        : b(task.b), cache(view), panels(task.panels), stage(shared), bags_at_once(own_panel().bags_at_once)
    {
        const panel &p = own_panel();
        const int bag = (int)(threadIdx.x / (unsigned)p.lanes),
                  column = ((int)threadIdx.x - bag * p.lanes) * Sums::COLUMNS;
        const int columns = up_to(Sums::COLUMNS, p.columns - column);
        own_bag = bag < bags_at_once ? bag : MOST_TILE_BAGS;
        place = {.codes = p.codes + column * Sums::BITS / 8,
                 .bytes = (columns * Sums::BITS + 7) / 8,
                 .columns = columns,
                 .mantissa_bits = p.mantissa_bits};
        out_start = (unsigned)(column * kerni_dtype_size(out_type()));
    }

    /* Finding the panel again at each use spares the two registers of a pointer. */
    __device__ const panel &own_panel() const { return panels[stage.part.panel]; }

    __device__ kern_dtype out_type() const { return kern_dtype(b.matrix.format); }

    __device__ char *out_at(int64_t row) const
    {
        return stage.part.out + row * stage.part.out_stride + out_start;
    }

    /* Folds each row's scale and bias into its staged lookup. A thread's loads are in flight together. */
    __device__ void stage_headers(int slots) const
    {
        constexpr int EACH = MOST_STAGED / BLOCK;
        const panel &p = own_panel();
        const char *rows[EACH] = {};
        packed<8> headers[EACH] = {};
        UNROLL
        for (int k = 0; k < EACH && k * BLOCK < slots; k++) {
            if (const int slot = k * BLOCK + (int)threadIdx.x; slot < slots)
                rows[k] = stage.lookups[slot].row;
            if (rows[k])
                headers[k] = Sums::load_header(rows[k] + p.header);
        }
        UNROLL
        for (int k = 0; k < EACH && k * BLOCK < slots; k++)
            if (rows[k])
                Sums::apply_header(headers[k], &stage.lookups[k * BLOCK + threadIdx.x]);
    }

    /* Fills the first `slots` slots, and ends in a barrier. `position_of(slot)` is negative for a slot that
     * stays empty. Returns whether there are holes: positions that name no row. */
    template <typename Position> __device__ bool stage_lookups(int slots, Position position_of) const
    {
        const panel &p = own_panel();
        bool has_holes = false;
        NO_UNROLL
        for (int slot = (int)threadIdx.x; slot < slots; slot += BLOCK) {
            staged_lookup l = {};
            if (const int64_t position = position_of(slot); position >= 0) {
                const float weight = b.bags.sample_weights ? __ldg(b.bags.sample_weights + position) : 1;
                l.row = find_row<CACHED>(b, cache, &p.table, position, p.reports).address;
                l.scale = l.row ? weight : 0;
                has_holes |= !l.row;
            }
            stage.lookups[slot] = l;
        }
        if (!Sums::IS_PLAIN)
            stage_headers(slots);
        return __syncthreads_or(has_holes);
    }

    struct loads {
        staged_lookup lookups[IN_FLIGHT];
        typename Sums::codes codes[IN_FLIGHT];
    };

    /* Starts the loads for the slots from `first` on, `stride` apart, as far as they are before `end` and
     * name rows. COMPLETE promises that all IN_FLIGHT slots qualify. */
    template <bool COMPLETE> __device__ loads start_loads(int first, int stride, int end) const
    {
        loads l = {};
        UNROLL
        for (int k = 0; k < IN_FLIGHT; k++)
            if (COMPLETE || first + k * stride < end)
                l.lookups[k] = stage.lookups[first + k * stride];
        UNROLL
        for (int k = 0; k < IN_FLIGHT; k++)
            if (COMPLETE || l.lookups[k].row)
                l.codes[k] = Sums::load_codes(l.lookups[k].row, place);
        return l;
    }

    template <bool COMPLETE> __device__ void add_in_flight(int first, int end, Sums *sums) const
    {
        const loads l = start_loads<COMPLETE>(first, 1, end);
        UNROLL
        for (int k = 0; k < IN_FLIGHT; k++)
            if (COMPLETE || l.lookups[k].row)
                sums->add(l.codes[k], l.lookups[k], place);
    }

    __device__ void add_staged(int first, int end, bool has_holes, Sums *sums) const
    {
        NO_UNROLL
        for (; !has_holes && first + IN_FLIGHT <= end; first += IN_FLIGHT)
            add_in_flight<true>(first, end, sums);
        NO_UNROLL
        for (; first < end; first += IN_FLIGHT)
            add_in_flight<false>(first, end, sums);
    }

    __device__ void store_bag(Sums sums, int64_t length, int64_t out_row) const
    {
        sums.end_bag();
        if (b.bags.pooling == KERN_POOL_MEAN)
            sums.take_mean(length);
        sums.store_to(out_type(), out_at(out_row), place);
    }

    /* Sums a staged tile whose bags each have one lookup. The rows in flight belong to different bags. */
    __device__ void take_bags_of_one(int bags, int64_t out_row) const
    {
        char *to = out_at(out_row + own_bag);
        const int64_t step = bags_at_once * stage.part.out_stride;
        for (int first = own_bag; first < bags; first += IN_FLIGHT * bags_at_once) {
            const loads l = start_loads<false>(first, bags_at_once, bags);
            UNROLL
            for (int k = 0; k < IN_FLIGHT; k++) {
                if (first + k * bags_at_once >= bags)
                    break;
                Sums sums;
                sums.begin_piece(l.lookups[k].bias);
                if (l.lookups[k].row)
                    sums.add(l.codes[k], l.lookups[k], place);
                sums.end_bag();
                sums.store_to(out_type(), to, place);
                to += step;
            }
        }
    }

    /* Sums a staged tile, none of whose bags is longer than KERNI_PIECE. */
    __device__ void take_staged_bags(int bags, bool has_holes, int64_t out_row) const
    {
        for (int bag = own_bag; bag < bags; bag += bags_at_once) {
            const auto first = (int)(stage.starts[bag] - stage.starts[0]),
                       end = (int)(stage.starts[bag + 1] - stage.starts[0]);
            Sums sums;
            sums.begin_piece(first < end ? stage.lookups[first].bias : 0);
            add_staged(first, end, has_holes, &sums);
            store_bag(sums, end - first, out_row + bag);
        }
    }

    /* Sums a tile that is too long to stage at once. The bags that are taken at once advance together, each
     * through a window of slots whose length divides KERNI_PIECE. */
    __device__ void take_long_bags(int bags, int64_t out_row) const
    {
        for (int first_bag = 0; first_bag < bags; first_bag += bags_at_once) {
            const int taken = min(bags_at_once, bags - first_bag);
            int window_bits = 0;
            while (taken << window_bits <= MOST_STAGED / 2 && 1 << window_bits < KERNI_PIECE)
                window_bits++;
            const int64_t *starts = &stage.starts[first_bag];
            const auto length = [&] { return own_bag < taken ? starts[own_bag + 1] - starts[own_bag] : 0; };
            Sums sums;
            int64_t done = 0;
            do {
                const bool has_holes = stage_lookups(taken << window_bits, [&](int slot) {
                    const int64_t position =
                        starts[slot >> window_bits] + done + (slot & ((1 << window_bits) - 1));
                    return position < starts[(slot >> window_bits) + 1] ? position : -1;
                });
                const int first = own_bag << window_bits, count = up_to(1 << window_bits, length() - done);
                if (count > 0 && done % KERNI_PIECE == 0)
                    sums.begin_piece(stage.lookups[first].bias);
                add_staged(first, first + count, has_holes, &sums);
                done += 1 << window_bits;
            } while (__syncthreads_or(done < length()));
            if (own_bag < taken)
                store_bag(sums, length(), out_row + first_bag + own_bag);
        }
    }

    enum tile_kind { BAGS_OF_ONE, FITS, DOES_NOT_FIT, HAS_BAD_OFFSETS };

    /* Stages and checks a tile's offsets. A bag's start may be out of range because an earlier offset was
     * bad, and then the earlier note wins. */
    __device__ tile_kind stage_offsets(int64_t first_bag, int bags) const
    {
        bool is_bad = false;
        int64_t length = 1;
        if ((int)threadIdx.x < bags) {
            const int64_t bag = first_bag + threadIdx.x, start = offset_of(b, bag),
                          end = offset_of(b, bag + 1);
            const bool starts_badly = start < 0 || start > b.bags.index_count;
            is_bad = starts_badly || end < start || end > b.bags.index_count;
            if (is_bad)
                note_bad(b.faults, BAD_OFFSET, starts_badly ? bag : bag + 1);
            length = is_bad ? INT64_MAX : end - start;
            stage.starts[threadIdx.x + 1] = end;
            if (threadIdx.x == 0)
                stage.starts[0] = start;
        }
        if (!__syncthreads_or(length != 1))
            return BAGS_OF_ONE;
        if (!__syncthreads_or(length > KERNI_PIECE))
            return stage.starts[bags] - stage.starts[0] <= MOST_STAGED ? FITS : DOES_NOT_FIT;
        return __syncthreads_or(is_bad) ? HAS_BAD_OFFSETS : DOES_NOT_FIT;
    }

    /* Without pooling, an earlier kernel has checked the offsets. */
    __device__ void take_tiles(int passes) const
    {
        const bool is_pooled = b.bags.pooling != KERN_POOL_NONE;
        const part_plan &part = stage.part;
        for (int64_t out_row = part.begin; out_row < part.end; out_row += part.step) {
            const int bags = up_to(tile_bags(bags_at_once, passes), part.end - out_row);
            const tile_kind kind = is_pooled ? stage_offsets(part.first_bag + out_row, bags) : BAGS_OF_ONE;
            if (kind == BAGS_OF_ONE || kind == FITS) {
                const int64_t start = is_pooled ? stage.starts[0] : out_row;
                const bool has_holes = stage_lookups(is_pooled ? (int)(stage.starts[bags] - start) : bags,
                                                     [&](int slot) { return start + slot; });
                if (kind == BAGS_OF_ONE)
                    take_bags_of_one(bags, out_row);
                else
                    take_staged_bags(bags, has_holes, out_row);
            } else if (kind == DOES_NOT_FIT) {
                take_long_bags(bags, out_row);
            }
            __syncthreads();
        }
    }
};

struct panel_part {
    unsigned panel, part;
    int parts;
};

DEVICE panel_part part_of_block(const forward_task &task)
{
    if (!task.first_parts) {
        const unsigned number = blockIdx.x / (unsigned)task.parts;
        return {.panel = number, .part = blockIdx.x - number * task.parts, .parts = task.parts};
    }
    const int64_t *firsts = task.first_parts;
    const int64_t number = last_at_most(task.panel_count, blockIdx.x, [&](int64_t i) { return firsts[i]; });
    return {.panel = (unsigned)number,
            .part = (unsigned)(blockIdx.x - firsts[number]),
            .parts = (int)(firsts[number + 1] - firsts[number])};
}

DEVICE void plan_part(const forward_task &task, part_plan *plan)
{
    const batch &b = task.b;
    const panel_part own = part_of_block(task);
    const panel &p = task.panels[own.panel];
    const bool is_pooled = b.bags.pooling != KERN_POOL_NONE, is_dense = kerni_has_dense_blocks(&b);
    const int64_t first_bag = kerni_first_bag(&b, p.feature), end_bag = kerni_first_bag(&b, p.feature + 1);
    const int64_t tile = tile_bags(p.bags_at_once, task.passes),
                  size = kerni_dtype_size(kern_dtype(b.matrix.format)),
                  column = (is_dense ? b.blocks[p.feature].column : 0) + p.out_column;
    plan->panel = own.panel;
    plan->first_bag = first_bag;
    plan->begin = (is_pooled ? 0 : offset_of(b, first_bag)) + own.part * tile;
    plan->step = own.parts * tile;
    plan->end = is_pooled ? end_bag - first_bag : offset_of(b, end_bag);
    plan->out = static_cast<char *>(b.matrix.data) + column * size;
    plan->out_stride = is_dense ? p.table.rows.dim * size : b.matrix.stride_bytes;
}

/* All instances of the kernel share this declaration. */
DEVICE forward_stage &shared_forward_stage()
{
    __shared__ forward_stage stage;
    return stage;
}

template <element E, typename Variant, bool ALIGNED, bool CACHED>
__global__ void TUNED_BOUNDS(Variant)
    forward_kernel(const __grid_constant__ forward_task task, const __grid_constant__ cache_view cache)
{
    using worker = panel_worker<row_sums<E, Variant::LANE_BYTES, ALIGNED>, Variant::IN_FLIGHT, CACHED>;
    const batch &b = task.b;
    if (b.bags.pooling == KERN_POOL_NONE && b.faults->first_bad[BAD_OFFSET] != NOWHERE)
        return;
    forward_stage &stage = shared_forward_stage();
    if (threadIdx.x == 0)
        plan_part(task, &stage.part);
    __syncthreads();
    worker(task, cache, stage).take_tiles(task.passes);
}

} // namespace kerni

#endif
