#include "embedding/plan.h"

#include "runtime/context.h"

enum { OUTPUTS_PER_TABLE = 3, INPUTS_PER_TABLE = 2, OTHER_REGIONS = 6 };

static kern_status note(kerni_plan *plan, bool is_output, int64_t table, kerni_array array)
{
    if (array.bytes == 0)
        return KERN_OK;
    KERNI_REQUIRE(array.data, "%s must not be NULL", array.name);
    *(is_output ? &plan->outputs[plan->output_count++] : &plan->inputs[plan->input_count++]) =
        (kerni_region){array, table};
    return KERN_OK;
}

kern_status kerni_plan_output(kerni_plan *plan, int64_t table, kerni_array array)
{
    return note(plan, true, table, array);
}

static kern_status read_bags(const kerni_lookup_arguments *a, kerni_lookup_job *job)
{
    kern_bags *bags = &job->bags;
    KERNI_REQUIRE(a->bags, "bags must not be NULL");
    KERNI_TRY(kerni_read_sized("bags", a->bags, bags, sizeof *bags));
    KERNI_REQUIRE_LENGTH(bags->batch);
    KERNI_REQUIRE_LENGTH(bags->index_count);
    if (bags->pooling == KERN_POOL_NONE && !bags->offsets && bags->batch == 0)
        bags->batch = 1;
    KERNI_REQUIRE(bags->features >= 0 && bags->features <= KERNI_MAX_PARTS,
                  "bags->features must be in [0, 2^24], not %" PRId64, bags->features);
    bags->features = bags->features ? bags->features : a->table_count;
    KERNI_REQUIRE(bags->feature_tables || bags->features == a->table_count,
                  "bags->feature_tables is needed to map %" PRId64 " features to %" PRId64 " tables",
                  bags->features, a->table_count);
    KERNI_REQUIRE(kerni_product_fits(bags->features, bags->batch),
                  "bags->batch is too large: %" PRId64 " features of %" PRId64 " bags exceed 2^56",
                  bags->features, bags->batch);
    bags->offset_type = bags->offset_type ? bags->offset_type : bags->index_type;
    KERNI_REQUIRE_INDEX(bags->index_type);
    KERNI_REQUIRE_INDEX(bags->offset_type);
    KERNI_REQUIRE_ENUM("bags->pooling", bags->pooling, KERN_POOL_NONE);
    KERNI_REQUIRE_ENUM("bags->bad_indices", bags->bad_indices, KERN_BAD_INDICES_SKIP);
    KERNI_REQUIRE_ENUM("bags->coverage", bags->coverage, KERN_COVER_ALL);
    KERNI_REQUIRE_UNSET("bags", bags->reserved);

    const int64_t count = bags->features * bags->batch;
    job->bag_length = bags->offsets || count == 0 ? 0 : bags->index_count / count;
    KERNI_REQUIRE(bags->offsets || count == 0 || job->bag_length * count == bags->index_count,
                  "bags->offsets is NULL, but %" PRId64 " indices do not make %" PRId64 " equal bags",
                  bags->index_count, count);
    return KERN_OK;
}

static kern_status note_bags(const kern_bags *bags, kerni_plan *plan)
{
    const int64_t n = bags->index_count, offsets = bags->features * bags->batch + 1;
    const kerni_array inputs[] = {
        {"bags->indices", bags->indices, n * kerni_dtype_size(bags->index_type)},
        kerni_optional("bags->offsets", bags->offsets, offsets * kerni_dtype_size(bags->offset_type)),
        kerni_optional("bags->sample_weights", bags->sample_weights, n * 4)};
    for (int i = 0; i < KERNI_COUNT(inputs); i++)
        KERNI_TRY(note(plan, false, -1, inputs[i]));
    return note(plan, true, -1, kerni_optional("bags->skipped", bags->skipped, 8));
}

/* Messages start with the name of a field, before which the caller puts the table's. */
static kern_status check_table(const kerni_lookup_arguments *a, int64_t number, kern_table *table,
                               kerni_plan *plan)
{
    if (table->reserved != 0)
        return KERNI_FAIL(KERN_UNSUPPORTED, "reserved must be 0 for kern %s", kern_version());
    kerni_array rows = {.name = "rows"};
    const bool trains = a->call == KERNI_BACKWARD || a->call == KERNI_UPDATE;
    KERNI_TRY_AS(trains ? kerni_check_matrix(&table->rows, true, &rows)
                        : kerni_check_rows(&table->rows, &rows),
                 "rows.");
    KERNI_TRY(note(plan, a->call == KERNI_UPDATE, number, rows));
    KERNI_REQUIRE(table->remap_count >= 0 && table->remap_count <= KERNI_MAX_LENGTH,
                  "remap_count must be in [0, 2^56], not %" PRId64, table->remap_count);
    if (table->remap_count == 0)
        return KERN_OK;
    const kern_dtype remap_type = table->remap_type;
    KERNI_REQUIRE_INDEX(remap_type);
    const int64_t remap_bytes = table->remap_count * kerni_dtype_size(remap_type);
    return note(plan, false, number, (kerni_array){"remap", table->remap, remap_bytes});
}

static kern_status read_tables(const kerni_lookup_arguments *a, kern_table *tables, kerni_plan *plan)
{
    for (int64_t t = 0; t < a->table_count; t++) {
        const void *theirs;
        KERNI_TRY(kerni_find_sized("tables", a->tables, t, &theirs));
        if (a->tables->size == sizeof *tables)
            tables[t] = *(const kern_table *)theirs;
        else
            KERNI_TRY(kerni_read_sized("tables", theirs, &tables[t], sizeof *tables));
        KERNI_TRY_AS(check_table(a, t, &tables[t], plan), "tables[%" PRId64 "].", t);
        plan->job->cache = plan->job->cache ? plan->job->cache : tables[t].cache;
    }
    return KERN_OK;
}

/* Gives each feature its table and its first column, and finds the `dim` that the matrix must have. */
static kern_status lay_out_features(const kerni_lookup_job *job, kerni_feature *features, int64_t *dim)
{
    *dim = 0;
    for (int64_t f = 0; f < job->bags.features; f++) {
        const int64_t table = job->bags.feature_tables ? job->bags.feature_tables[f] : f;
        KERNI_REQUIRE(table >= 0 && table < job->table_count,
                      "bags->feature_tables[%" PRId64 "] is %" PRId64 ", but there are %" PRId64 " tables", f,
                      table, job->table_count);
        features[f] =
            (kerni_feature){.table = table, .column = job->bags.pooling == KERN_POOL_NONE ? 0 : *dim};
        *dim = kerni_max(*dim, features[f].column + job->tables[table].rows.dim);
        KERNI_REQUIRE(*dim <= KERNI_MAX_LENGTH,
                      "the features are too wide: together they exceed 2^56 columns");
    }
    return KERN_OK;
}

static kern_status note_matrix(const kerni_lookup_arguments *a, int64_t dim, kerni_plan *plan)
{
    const kern_bags *bags = &plan->job->bags;
    kern_rows *matrix = &plan->job->matrix;
    kerni_array extent = {.name = a->call != KERNI_FORWARD ? "gradient" : "out"};
    KERNI_TRY(kerni_read_matrix(a->matrix, true, matrix, &extent));
    const int64_t count = bags->pooling == KERN_POOL_NONE ? bags->index_count : bags->batch;
    KERNI_TRY(kerni_check_size(extent.name, matrix, count, dim));
    return note(plan, a->call == KERNI_FORWARD, -1, extent);
}

kern_status kerni_plan_begin(kern_context *ctx, const kerni_lookup_arguments *arguments,
                             kerni_lookup_job *job, kerni_plan *plan)
{
    plan->job = job;
    plan->borrowed = NULL;
    plan->output_count = plan->input_count = 0;
    const int64_t table_count = job->table_count = arguments->table_count;
    KERNI_REQUIRE_PARTS(table_count);
    KERNI_REQUIRE(arguments->tables, "tables must not be NULL");
    KERNI_TRY(read_bags(arguments, job));

    const int64_t outputs = OUTPUTS_PER_TABLE * table_count + OTHER_REGIONS,
                  inputs = INPUTS_PER_TABLE * table_count + OTHER_REGIONS;
    const size_t bytes = table_count * sizeof(kern_table) + job->bags.features * sizeof(kerni_feature) +
                         (outputs + inputs) * sizeof(kerni_region);
    if (bytes > sizeof plan->room)
        KERNI_TRY(kerni_plan_memory_borrow(ctx, (int64_t)bytes, &plan->borrowed));
    kern_table *tables = plan->borrowed ? plan->borrowed : plan->room;
    kerni_feature *features = (kerni_feature *)(tables + table_count);
    plan->outputs = (kerni_region *)(features + job->bags.features);
    plan->inputs = plan->outputs + outputs;
    job->tables = tables;
    job->features = features;
    job->cache = NULL;

    int64_t dim;
    KERNI_TRY(note_bags(&job->bags, plan));
    KERNI_TRY(read_tables(arguments, tables, plan));
    KERNI_TRY(lay_out_features(job, features, &dim));
    if (job->cache)
        KERNI_TRY(kerni_check_cached_tables(ctx, job));
    if (arguments->call == KERNI_PREFETCH)
        return KERN_OK;
    KERNI_REQUIRE(job->cache || !job->bags.ticket, "bags->ticket is %" PRId64 ", but no table has a cache",
                  job->bags.ticket);
    return note_matrix(arguments, dim, plan);
}

void kerni_plan_end(kern_context *ctx, kerni_plan *plan)
{
    if (plan->borrowed)
        kerni_scratch_return(ctx, plan->borrowed);
}
