/* The forward's host side: it chooses a kernel for each feature, and cuts the batch into tiles. */
#include "gpu/embedding/forward_kernel.cuh"
#include "gpu/operations.cuh"
#include "gpu/sender.cuh"
#include "gpu/tuner.cuh"

namespace kerni
{
namespace
{

using forward_choice = tuned_kernel<void (*)(forward_task, cache_view)>;

element element_of(kern_row_format format)
{
    const kerni_row_traits &t = *kerni_traits(format);
    if (t.coding == KERNI_PLAIN)
        return element(t.type - KERN_F32);
    if (t.coding == KERNI_FP8)
        return t.is_bare ? element::BARE_FP8 : element::FP8;
    if (t.bits == 8)
        return t.type == KERN_F32 ? element::Q8 : element::Q8_F16_HEADER;
    return t.bits == 4 ? element::Q4 : element::Q2;
}

/* Unaligned rows, and rows whose end splits a lane's bytes, get a kernel that checks every access. */
using unaligned_variant = variant<2, 4, 3>;

/* Decoding FP8 needs more registers than the table's row for 8 bits allows. */
using fp8_variant = variant<2, 4, 4>;

/* A kernel whose variant is fixed here. Its launch is shaped by the table's row `like`. */
template <element E, typename Variant, bool ALIGNED, bool CACHED> forward_choice untuned_kernel(tuned like)
{
    const tuning &t = TUNINGS[int(like)];
    return {{.in_flight = Variant::IN_FLIGHT,
             .lane_bytes = Variant::LANE_BYTES,
             .resident_blocks = Variant::RESIDENT_BLOCKS,
             .tile = t.tile,
             .grid_blocks = t.grid_blocks},
            forward_kernel<E, Variant, ALIGNED, CACHED>};
}

template <element E, tuned ROW, bool IS_SWEPT, bool CACHED> forward_choice choose_kernel(bool is_aligned)
{
    [[maybe_unused]] const auto pick = [](auto v) { return forward_kernel<E, decltype(v), true, CACHED>; };
    if (!is_aligned)
        return untuned_kernel<E, unaligned_variant, false, CACHED>(ROW);
    if constexpr (E == element::FP8 || E == element::BARE_FP8)
        return untuned_kernel<E, fp8_variant, true, CACHED>(ROW);
    else if constexpr (IS_SWEPT && !CACHED)
        return kernel_under_tuning<ROW>(pick);
    else
        return kernel_from_table<ROW>(pick);
}

template <bool CACHED> forward_choice choose_kernel(element e, bool is_aligned)
{
    constexpr bool SWEPT = true, UNSWEPT = false;
    switch (e) {
    case element::F32: return choose_kernel<element::F32, tuned::FORWARD_F32, SWEPT, CACHED>(is_aligned);
    case element::F16: return choose_kernel<element::F16, tuned::FORWARD_F16, SWEPT, CACHED>(is_aligned);
    case element::BF16: return choose_kernel<element::BF16, tuned::FORWARD_F16, UNSWEPT, CACHED>(is_aligned);
    case element::BARE_FP8:
        return choose_kernel<element::BARE_FP8, tuned::FORWARD_Q8, UNSWEPT, CACHED>(is_aligned);
    case element::Q8: return choose_kernel<element::Q8, tuned::FORWARD_Q8, SWEPT, CACHED>(is_aligned);
    case element::Q8_F16_HEADER:
        return choose_kernel<element::Q8_F16_HEADER, tuned::FORWARD_Q8, UNSWEPT, CACHED>(is_aligned);
    case element::Q4: return choose_kernel<element::Q4, tuned::FORWARD_Q4, SWEPT, CACHED>(is_aligned);
    case element::Q2: return choose_kernel<element::Q2, tuned::FORWARD_Q2, SWEPT, CACHED>(is_aligned);
    default: return choose_kernel<element::FP8, tuned::FORWARD_Q8, UNSWEPT, CACHED>(is_aligned);
    }
}

/* A class is the panels that one kernel takes, in one launch. Each element has two, the second aligned. */
constexpr int CLASSES = 2 * int(element::COUNT);

forward_choice kernel_of_class(const kerni_lookup_job &job, int number)
{
    const auto e = element(number / 2);
    return job.cache ? choose_kernel<true>(e, number % 2) : choose_kernel<false>(e, number % 2);
}

struct class_size {
    int64_t panels;
    int64_t lanes;      /* of all its panels together */
    int64_t most_lanes; /* of its widest panel */
};

/* The forward's extras are these sizes, which only the host reads, and then the panels, class by class. */
struct alignas(panel) class_sizes {
    class_size of[CLASSES];
};

const panel *panels_in(const void *extras)
{
    return reinterpret_cast<const panel *>(static_cast<const class_sizes *>(extras) + 1);
}

/* All that the panels depend on, apart from the tables and the features. No batch size is among it. */
struct panel_options {
    uint8_t aligned_lane_bytes[int(element::COUNT)]; /* matters only for elements that the tables have */
    uint8_t out_size;                                /* of an element */
    uint8_t out_starts; /* the low bits of the output's address and of all its strides */
    bool has_dense_blocks;
};

/* A dense block starts after whole rows of other features, so it is as aligned as all their widths are. */
panel_options options_for(const kerni_lookup_job &job, const kerni_table_summary &tables)
{
    const bool is_dense = kerni_has_dense_blocks(&job);
    const int64_t size = kerni_dtype_size(kern_dtype(job.matrix.format));
    const uint64_t strides = is_dense ? tables.feature_dims * size : job.matrix.stride_bytes;
    panel_options options = {.out_size = (uint8_t)size,
                             .out_starts = (uint8_t)(((uintptr_t)job.matrix.data | strides) % VECTOR_BYTES),
                             .has_dense_blocks = is_dense};
    memset(options.aligned_lane_bytes, VECTOR_BYTES, sizeof options.aligned_lane_bytes);
    for (uint32_t left = tables.formats; left; left &= left - 1) {
        const int e = int(element_of(kern_row_format(__builtin_ctz(left))));
        options.aligned_lane_bytes[e] = (uint8_t)kernel_of_class(job, 2 * e + 1).lane_bytes;
    }
    return options;
}

/* Cuts a job's features into panels, and sorts those into classes. */
class panel_plan
{
  public:
    panel_plan(const kerni_lookup_job &whole, const panel_options &chosen) : job(whole), options(chosen)
    {
        for (int64_t f = 0; f < job.bags.features; f++) {
            const feature_cut cut = cut_of(f);
            class_size &c = sizes.of[cut.class_number];
            c.panels += cut.panels;
            c.lanes += cut.lanes;
            c.most_lanes = kerni_max(c.most_lanes, cut.lanes_per_panel);
            panel_count += cut.panels;
        }
    }

    int64_t extra_bytes() const
    {
        return int64_t{sizeof sizes} + kerni_capped_product(panel_count, sizeof(panel));
    }

    void write_extras(void *extras) const
    {
        memcpy(extras, &sizes, sizeof sizes);
        panel *next[CLASSES] = {const_cast<panel *>(panels_in(extras))};
        for (int c = 1; c < CLASSES; c++)
            next[c] = next[c - 1] + sizes.of[c - 1].panels;
        for (int64_t f = 0; f < job.bags.features; f++) {
            const feature_cut cut = cut_of(f);
            for (int64_t lane = 0; lane < cut.lanes; lane += cut.lanes_per_panel)
                write_panel(f, cut, lane, next[cut.class_number]++);
        }
    }

  private:
    /* How a feature's columns divide among lanes, and the lanes among panels. */
    struct feature_cut {
        int class_number, lane_columns;
        int64_t lanes, lanes_per_panel, panels;
    };

    const kerni_lookup_job &job;
    const panel_options &options;
    class_sizes sizes = {};
    int64_t panel_count = 0;

    const kern_rows &rows_of(int64_t feature) const { return kerni_table_of(&job, feature)->rows; }

    int64_t out_column_of(int64_t feature) const
    {
        return options.has_dense_blocks ? 0 : job.features[feature].column;
    }

    static int lane_columns(const kern_rows &rows, int lane_bytes)
    {
        return 8 * lane_bytes / kerni_traits(rows.format)->bits;
    }

    /* A cache's slots are aligned to 16 bytes, so if a table's rows fit, their slots do too. */
    bool fits_aligned_kernel(int64_t feature, int lane_bytes) const
    {
        const kern_rows &rows = rows_of(feature);
        const kerni_row_layout layout = kerni_layout(rows.format, rows.dim);
        const int64_t columns = lane_columns(rows, lane_bytes), size = options.out_size;
        const int64_t row_starts = (int64_t)(uintptr_t)rows.data | rows.stride_bytes,
                      out_starts = options.out_starts | out_column_of(feature) * size;
        const auto is_multiple = [](int64_t n, int64_t power_of_two) {
            return (n & (power_of_two - 1)) == 0;
        };
        return is_multiple(rows.dim, columns) && is_multiple(row_starts | layout.elements, lane_bytes) &&
               is_multiple(row_starts | layout.header, 4) &&
               is_multiple(out_starts, kerni_min(columns * size, VECTOR_BYTES));
    }

    feature_cut cut_of(int64_t feature) const
    {
        const kern_rows &rows = rows_of(feature);
        const int e = int(element_of(rows.format)), aligned_bytes = options.aligned_lane_bytes[e];
        const bool is_aligned = fits_aligned_kernel(feature, aligned_bytes);
        const int columns = lane_columns(rows, is_aligned ? aligned_bytes : unaligned_variant::LANE_BYTES);
        const int64_t lanes = kerni_divide_up(rows.dim, columns);
        return {.class_number = 2 * e + is_aligned,
                .lane_columns = columns,
                .lanes = lanes,
                .lanes_per_panel = kerni_min(lanes, MOST_LANES),
                .panels = kerni_divide_up(lanes, MOST_LANES)};
    }

    void write_panel(int64_t feature, const feature_cut &cut, int64_t first_lane, panel *p) const
    {
        const kern_rows &rows = rows_of(feature);
        const kerni_row_traits &traits = *kerni_traits(rows.format);
        const kerni_row_layout layout = kerni_layout(rows.format, rows.dim);
        const int64_t first_column = first_lane * cut.lane_columns;
        copy_members(*kerni_table_of(&job, feature), &p->table);
        p->feature = feature;
        p->codes = layout.elements + first_column * traits.bits / 8;
        p->header = layout.header;
        p->out_column = out_column_of(feature) + first_column;
        p->lanes = (int)kerni_min(cut.lanes_per_panel, cut.lanes - first_lane);
        p->bags_at_once = BLOCK / p->lanes;
        p->columns = (int)kerni_min(p->lanes * cut.lane_columns, rows.dim - first_column);
        p->mantissa_bits = element_of(rows.format) == element::FP8 ? traits.mantissa_bits : F32_MANTISSA_BITS;
        p->reports = first_lane == 0;
    }
};

/* What the launch of one class needs, beside the batch. */
struct class_launch {
    class_size size;
    forward_choice choice;
    int64_t first_panel; /* among those of all classes */
    int64_t blocks;      /* of the grid; 0 if there is nothing to launch */
    int parts, passes;
    const int64_t *first_parts;
};

/* The tuning's `tile` is the rows that a thread should sum for each tile. A batch gets smaller tiles if it
 * would otherwise leave SMs idle. The host knows only the mean length of the bags. */
int passes_for(const context *ctx, const forward_choice &choice, int64_t mean_length, int64_t threads)
{
    const int64_t resident_threads = int64_t{ctx->sm_count} * choice.resident_blocks * BLOCK;
    return (int)kerni_max(1, kerni_min(choice.tile / kerni_max(mean_length, 1), threads / resident_threads));
}

int64_t count_tiles(int64_t bags, int passes, int64_t lanes)
{
    return kerni_divide_up(bags, kerni_min(passes * (BLOCK / lanes), MOST_TILE_BAGS));
}

/* Gives all panels the same number of parts, for features that have the same number of bags. */
void share_evenly(const context *ctx, const kerni_lookup_job &job, class_launch *c)
{
    const int64_t per_feature = kerni_divide_up(job.bags.index_count, job.bags.features);
    const int64_t bags = job.bags.pooling == KERN_POOL_NONE ? per_feature : job.bags.batch;
    if (bags == 0)
        return;
    c->passes = passes_for(ctx, c->choice, per_feature / bags, kerni_capped_product(bags, c->size.lanes));
    c->parts =
        (int)kerni_min(count_tiles(bags, c->passes, c->size.most_lanes),
                       kerni_divide_up(int64_t{ctx->sm_count} * c->choice.grid_blocks, c->size.panels));
    c->blocks = c->size.panels * c->parts;
}

/* Gives each of a class's `panels` parts in proportion to its feature's bags, and adds the list of their
 * first parts to `lists`. Unpooled, a feature's positions count as its bags, and the host can only estimate
 * them. */
void share_by_batch(const context *ctx, const kerni_lookup_job &job, const panel *panels, class_launch *c,
                    sender *lists)
{
    const bool is_pooled = job.bags.pooling != KERN_POOL_NONE;
    const int64_t n = job.bags.index_count, bag_count = kerni_max(job.bag_count, 1);
    const auto bags_of = [&](const panel *p) {
        const int64_t batch = job.blocks[p->feature + 1].first_bag - job.blocks[p->feature].first_bag;
        return is_pooled ? batch : batch * kerni_divide_up(n, bag_count);
    };
    const auto tiles_of = [&](const panel *p) { return count_tiles(bags_of(p), c->passes, p->lanes); };
    const panel *end = panels + c->size.panels;
    int64_t threads = 0, tiles = 0;
    for (const panel *p = panels; p < end; p++)
        threads = kerni_min(threads + kerni_capped_product(bags_of(p), p->lanes), KERNI_MAX_LENGTH);
    c->passes = passes_for(ctx, c->choice, is_pooled ? n / bag_count : 1, threads);
    for (const panel *p = panels; p < end; p++)
        tiles = kerni_min(tiles + tiles_of(p), KERNI_MAX_LENGTH);
    const int64_t tiles_per_part =
        kerni_max(kerni_divide_up(tiles, int64_t{ctx->sm_count} * c->choice.grid_blocks), 1);
    lists->add(c->blocks);
    for (const panel *p = panels; p < end; p++)
        lists->add(c->blocks += kerni_divide_up(tiles_of(p), tiles_per_part));
}

/* The launches of a job, one for each class that has panels. */
class forward_launches
{
  public:
    forward_launches(const kerni_lookup_job &job, const class_sizes &sizes)
    {
        for (int number = 0; number < CLASSES; number++) {
            if (const class_size &size = sizes.of[number]; size.panels > 0) {
                all[count++] = {
                    .size = size, .choice = kernel_of_class(job, number), .first_panel = panel_count};
                panel_count += size.panels;
            }
        }
    }

    class_launch *begin() { return all; }
    class_launch *end() { return all + count; }

    /* The length of the lists of first parts, of all classes together. */
    int64_t list_length() const { return panel_count + count; }

  private:
    class_launch all[CLASSES];
    int count = 0;
    int64_t panel_count = 0;
};

/* Shapes the launches of a job with blocks. The blocks and the lists of first parts go to the scratch as one
 * array, so that a single launch usually carries them all. */
kern_status send_blocks_and_parts(context *ctx, const kerni_lookup_job &job, const panel *panels_on_host,
                                  forward_launches *launches, const kerni_feature_block **blocks)
{
    const int64_t block_words = block_count(job) * int64_t{sizeof *job.blocks / sizeof(int64_t)};
    int64_t *words;
    KERNI_TRY(lay_out(ctx, &ctx->scratch,
                      [&](kerni_arena *a) { take(a, block_words + launches->list_length(), &words); }));
    *blocks = reinterpret_cast<const kerni_feature_block *>(words);
    sender lists(ctx, words);
    lists.add(job.blocks, block_words * int64_t{sizeof *words});
    words += block_words;
    for (class_launch &c : *launches) {
        share_by_batch(ctx, job, panels_on_host + c.first_panel, &c, &lists);
        c.first_parts = words;
        words += c.size.panels + 1;
    }
    return lists.flush();
}

kern_status launch_class(context *ctx, const batch &b, const cache_view &cache, const class_launch &c)
{
    const forward_task task = {.b = b,
                               .panels = panels_in(b.extras) + c.first_panel,
                               .parts = c.parts,
                               .passes = c.passes,
                               .first_parts = c.first_parts,
                               .panel_count = c.size.panels};
    return launch_grid(ctx, {c.blocks, BLOCK}, c.choice.kernel, task, cache);
}

__global__ void LAUNCH_BOUNDS(BLOCK, 4) check_offsets_kernel(const __grid_constant__ batch b)
{
    check_offsets(b);
}

constexpr int CLEARING_LANES = 8; /* for each row */

/* Checks the offsets of an unpooled lookup, and zeroes the parts of the output that no feature writes. If the
 * tables `are_all_as_wide` as the output, those parts are only the rows of positions that are in no bag. */
__global__ void LAUNCH_BOUNDS(BLOCK, 4)
    begin_unpooled_kernel(const __grid_constant__ batch b, bool are_all_as_wide)
{
    check_offsets(b);
    const group g(CLEARING_LANES);
    const int64_t n = b.bags.index_count, bags_begin = kerni_max(0, kerni_min(offset_of(b, 0), n)),
                  bags_end = kerni_max(bags_begin, kerni_min(offset_of(b, b.bag_count), n));
    const int64_t untouched = are_all_as_wide ? bags_end - bags_begin : 0;
    for (int64_t i = g.number(); i < n - untouched; i += g.count()) {
        const int64_t position = i < bags_begin ? i : i + untouched;
        const bool is_looked_up = position >= bags_begin && position < bags_end;
        const int64_t written = is_looked_up ? kerni_table_of(&b, feature_at(b, position))->rows.dim : 0;
        for (int64_t col = written + g.lane; col < b.matrix.dim; col += g.size)
            store_floats<1>(kern_dtype(b.matrix.format), kerni_row(&b.matrix, position), col, {});
    }
}

kern_status begin_unpooled(context *ctx, const batch &b, const kerni_table_summary &tables)
{
    const bool are_all_as_wide = tables.narrowest_feature == b.matrix.dim;
    if (are_all_as_wide && !b.bags.offsets && b.bag_count > 0)
        return KERN_OK;
    const int64_t threads =
        kerni_max(offset_count(b), b.bags.index_count * (are_all_as_wide ? 1 : CLEARING_LANES));
    return launch(ctx, threads, begin_unpooled_kernel, b, are_all_as_wide);
}

kern_status describe_panels(const kerni_lookup_job &job, const panel_options &options,
                            batch_description *description)
{
    const panel_plan plan(job, options);
    void *extras;
    KERNI_TRY(description->draft(plan.extra_bytes(), &extras));
    plan.write_extras(extras);
    return description->keep();
}

kern_status look_up(context *ctx, const void *whole_job, const cache_view &cache)
{
    const auto &job = *static_cast<const kerni_lookup_job *>(whole_job);
    const kerni_table_summary tables = kerni_summary_of(&job);
    const panel_options options = options_for(job, tables);
    batch_description description(ctx, job, name_for(described_for::FORWARD, job, options));
    if (!description.find())
        KERNI_TRY(describe_panels(job, options, &description));

    const void *extras = description.extras_on_host();
    forward_launches launches(job, *static_cast<const class_sizes *>(extras));
    const kerni_feature_block *blocks = nullptr;
    if (job.blocks)
        KERNI_TRY(send_blocks_and_parts(ctx, job, panels_in(extras), &launches, &blocks));
    else
        for (class_launch &c : launches)
            share_evenly(ctx, job, &c);

    const batch b = description.on_device(blocks);
    if (job.bags.pooling == KERN_POOL_NONE)
        KERNI_TRY(begin_unpooled(ctx, b, tables));
    else if (job.bag_count == 0) /* no tile would check the only offset */
        KERNI_TRY(launch(ctx, offset_count(job), check_offsets_kernel, b));
    for (const class_launch &c : launches)
        KERNI_TRY(launch_class(ctx, b, cache, c));
    return conclude_batch(ctx, b, true);
}

} // namespace

kern_status embedding_forward(context *ctx, const kerni_lookup_job *job)
{
    return through_cache(ctx, *job, true, look_up, job);
}

} // namespace kerni
