/* The forward's host side: it chooses a kernel for each feature, and cuts the batch into tiles. */
#include "gpu/embedding/forward_kernel.cuh"
#include "gpu/operations.cuh"
#include "gpu/tuner.cuh"

namespace kerni
{
namespace
{

using forward_choice = tuned_kernel<void (*)(forward_task, cache_view)>;

element element_of(kern_row_format format)
{
    const kerni_row_traits &t = *kerni_traits(format);
    if (t.coding != KERNI_AFFINE)
        return t.coding == KERNI_FP8 ? element::FP8 : element(t.type - KERN_F32);
    if (t.bits == 8)
        return t.type == KERN_F32 ? element::Q8 : element::Q8_F16_HEADER;
    return t.bits == 4 ? element::Q4 : element::Q2;
}

/* Unaligned rows, and rows whose end splits a lane's bytes, get a kernel that checks every access. */
using unaligned_variant = variant<2, 4, 3>;

/* FP8 divides each element, which needs more registers than the table's row for 8 bits allows. */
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
    if constexpr (E == element::FP8)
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
    case element::Q8: return choose_kernel<element::Q8, tuned::FORWARD_Q8, SWEPT, CACHED>(is_aligned);
    case element::Q8_F16_HEADER:
        return choose_kernel<element::Q8_F16_HEADER, tuned::FORWARD_Q8, UNSWEPT, CACHED>(is_aligned);
    case element::Q4: return choose_kernel<element::Q4, tuned::FORWARD_Q4, SWEPT, CACHED>(is_aligned);
    case element::Q2: return choose_kernel<element::Q2, tuned::FORWARD_Q2, SWEPT, CACHED>(is_aligned);
    default: return choose_kernel<element::FP8, tuned::FORWARD_Q8, UNSWEPT, CACHED>(is_aligned);
    }
}

/* The panels that one kernel takes, in one launch. */
struct panel_class {
    forward_choice choice;
    int64_t first, count; /* among the panels of all classes */
    int64_t lanes;        /* of all its panels together */
    int most_lanes;       /* of its widest panel */
};

/* Sorts a job's features into classes, by their element and by whether they are aligned. */
class forward_plan
{
  public:
    explicit forward_plan(const kerni_lookup_job &whole) : job(whole)
    {
        for (int64_t f = 0; f < job.bags.features; f++) {
            panel_class &c = class_of(f);
            const feature_cut cut = cut_of(f, c);
            c.count += cut.panels;
            c.lanes += cut.lanes;
            c.most_lanes = (int)kerni_max(c.most_lanes, cut.lanes_per_panel);
        }
        for (panel_class &c : classes) {
            c.first = panel_count;
            panel_count += c.count;
        }
    }

    void write_panels(panel *panels)
    {
        int64_t written[CLASSES] = {};
        for (int64_t f = 0; f < job.bags.features; f++) {
            const panel_class &c = class_of(f);
            const feature_cut cut = cut_of(f, c);
            for (int64_t lane = 0; lane < cut.lanes; lane += cut.lanes_per_panel)
                write_panel(f, cut, lane, &panels[c.first + written[&c - classes]++]);
        }
    }

    static constexpr int CLASSES = 2 * int(element::COUNT);
    panel_class classes[CLASSES] = {};
    int64_t panel_count = 0;

  private:
    /* How a feature's columns divide among lanes, and the lanes among panels. */
    struct feature_cut {
        int lane_columns;
        int64_t lanes, lanes_per_panel, panels;
    };

    const kerni_lookup_job &job;

    const kern_rows &rows_of(int64_t feature) const { return kerni_table_of(&job, feature)->rows; }

    static int lane_columns(const kern_rows &rows, const panel_class &c)
    {
        return 8 * c.choice.lane_bytes / kerni_traits(rows.format)->bits;
    }

    /* A cache's slots are aligned to 16 bytes, so if a table's rows fit, their slots do too. */
    bool fits_aligned_kernel(int64_t feature, const panel_class &c) const
    {
        const kern_rows &rows = rows_of(feature);
        const kerni_row_layout layout = kerni_layout(rows.format, rows.dim);
        const int64_t columns = lane_columns(rows, c), size = kerni_dtype_size(kern_dtype(job.matrix.format));
        const int64_t row_starts = (int64_t)(uintptr_t)rows.data | rows.stride_bytes,
                      out_starts = (int64_t)(uintptr_t)job.matrix.data | job.matrix.stride_bytes |
                                   job.features[feature].column * size;
        const auto is_multiple = [](int64_t n, int64_t power_of_two) {
            return (n & (power_of_two - 1)) == 0;
        };
        return is_multiple(rows.dim, columns) &&
               is_multiple(row_starts | layout.elements, c.choice.lane_bytes) &&
               is_multiple(row_starts | layout.header, 4) &&
               is_multiple(out_starts, kerni_min(columns * size, VECTOR_BYTES));
    }

    panel_class &class_for(element e, bool is_aligned)
    {
        panel_class &c = classes[2 * int(e) + is_aligned];
        if (!c.choice.kernel)
            c.choice = job.cache ? choose_kernel<true>(e, is_aligned) : choose_kernel<false>(e, is_aligned);
        return c;
    }

    panel_class &class_of(int64_t feature)
    {
        const element e = element_of(rows_of(feature).format);
        panel_class &aligned = class_for(e, true);
        return fits_aligned_kernel(feature, aligned) ? aligned : class_for(e, false);
    }

    feature_cut cut_of(int64_t feature, const panel_class &c) const
    {
        const int columns = lane_columns(rows_of(feature), c);
        const int64_t lanes = kerni_divide_up(rows_of(feature).dim, columns);
        return {.lane_columns = columns,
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
        p->out_column = job.features[feature].column + first_column;
        p->lanes = (int)kerni_min(cut.lanes_per_panel, cut.lanes - first_lane);
        p->bags_at_once = BLOCK / p->lanes;
        p->columns = (int)kerni_min(p->lanes * cut.lane_columns, rows.dim - first_column);
        p->mantissa_bits = element_of(rows.format) == element::FP8 ? traits.mantissa_bits : F32_MANTISSA_BITS;
        p->reports = first_lane == 0;
    }
};

/* The tuning's `tile` is the rows that a thread should sum for each tile. A batch gets smaller tiles if it
 * would otherwise leave SMs idle. The host knows only the mean length of the bags. */
kern_status launch_class(context *ctx, const batch &b, const cache_view &cache, const panel_class &c)
{
    const bool is_pooled = b.bags.pooling != KERN_POOL_NONE;
    const int64_t per_feature = kerni_divide_up(b.bags.index_count, b.bags.features);
    const int64_t bags = is_pooled ? b.bags.batch : per_feature;
    if (bags == 0)
        return KERN_OK;
    const int64_t mean_length = kerni_max(per_feature / bags, 1),
                  threads = kerni_capped_product(bags, c.lanes),
                  resident_threads = int64_t{ctx->sm_count} * c.choice.resident_blocks * BLOCK;
    const int passes = (int)kerni_max(1, kerni_min(c.choice.tile / mean_length, threads / resident_threads));
    const int64_t tiles = kerni_divide_up(bags, kerni_min(passes * (BLOCK / c.most_lanes), MOST_TILE_BAGS));
    const int64_t parts =
        kerni_min(tiles, kerni_divide_up(int64_t{ctx->sm_count} * c.choice.grid_blocks, c.count));
    const forward_task task = {.b = b,
                               .panels = static_cast<const panel *>(b.extras) + c.first,
                               .parts = (int)parts,
                               .passes = passes};
    return launch_grid(ctx, {c.count * parts, BLOCK}, c.choice.kernel, task, cache);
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
                  bags_end =
                      kerni_max(bags_begin, kerni_min(offset_of(b, b.bags.features * b.bags.batch), n));
    const int64_t untouched = are_all_as_wide ? bags_end - bags_begin : 0;
    for (int64_t i = g.number(); i < n - untouched; i += g.count()) {
        const int64_t position = i < bags_begin ? i : i + untouched;
        const bool is_looked_up = position >= bags_begin && position < bags_end;
        const int64_t written = is_looked_up ? kerni_table_of(&b, feature_at(b, position))->rows.dim : 0;
        for (int64_t col = written + g.lane; col < b.matrix.dim; col += g.size)
            store_floats<1>(kern_dtype(b.matrix.format), kerni_row(&b.matrix, position), col, {});
    }
}

kern_status begin_unpooled(context *ctx, const kerni_lookup_job &job, const batch &b)
{
    bool are_all_as_wide = true;
    for (int64_t f = 0; f < job.bags.features; f++)
        are_all_as_wide &= kerni_table_of(&job, f)->rows.dim == job.matrix.dim;
    if (are_all_as_wide && !job.bags.offsets && job.bags.batch > 0)
        return KERN_OK;
    const int64_t threads =
        kerni_max(offset_count(job.bags), job.bags.index_count * (are_all_as_wide ? 1 : CLEARING_LANES));
    return launch(ctx, threads, begin_unpooled_kernel, b, are_all_as_wide);
}

kern_status look_up(context *ctx, const void *whole_job, const cache_view &cache)
{
    const auto &job = *static_cast<const kerni_lookup_job *>(whole_job);
    forward_plan plan(job);
    batch b;
    KERNI_TRY(describe_batch<panel>(
        ctx, job, plan.panel_count, [&](panel *p) { plan.write_panels(p); }, &b));
    if (job.bags.pooling == KERN_POOL_NONE)
        KERNI_TRY(begin_unpooled(ctx, job, b));
    else if (job.bags.batch == 0) /* no tile would check the only offset */
        KERNI_TRY(launch(ctx, offset_count(job.bags), check_offsets_kernel, b));
    for (const panel_class &c : plan.classes)
        if (c.count > 0)
            KERNI_TRY(launch_class(ctx, b, cache, c));
    return conclude_batch(ctx, b, true);
}

} // namespace

kern_status embedding_forward(context *ctx, const kerni_lookup_job *job)
{
    return through_cache(ctx, *job, true, look_up, job);
}

} // namespace kerni
