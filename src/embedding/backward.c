#include "cpu/embedding/drivers.h"
#include "embedding/plan.h"
#include "entry/optimizer.h"
#include "profile/logged_call.h"

/* Checks a table's state, and adds it to `outputs` unless that is NULL. */
static kern_status check_state(const kerni_backward_job *job, int64_t t, kerni_regions *outputs)
{
    kerni_array states[2];
    KERNI_TRY_AS(kerni_check_state(job->step->kind, &job->lookup.tables[t], states), "tables[%" PRId64 "].",
                 t);
    for (int i = 0; outputs && i < KERNI_COUNT(states); i++)
        KERNI_TRY(kerni_add_region(outputs, t, states[i]));
    return KERN_OK;
}

static kern_status note_state(const kerni_backward_job *job, kerni_plan *plan)
{
    if (!job->lookup.set) {
        for (int64_t t = 0; t < job->lookup.table_count; t++)
            KERNI_TRY(check_state(job, t, &plan->outputs));
        return KERN_OK;
    }
    const int64_t *weakest = kerni_checked(job->lookup.set)->weakest;
    const int64_t by_momentum = weakest[KERNI_WEAKEST_MOMENTUM],
                  by_variance =
                      weakest[kerni_has_row_variance(job->step->kind) ? KERNI_WEAKEST_ROW_VARIANCE
                                                                      : KERNI_WEAKEST_WEIGHT_VARIANCE];
    KERNI_TRY(check_state(job, kerni_min(by_momentum, by_variance), NULL));
    return check_state(job, kerni_max(by_momentum, by_variance), NULL);
}

static kern_status note_row_gradients(const kerni_lookup_job *job, kern_row_gradients *found,
                                      kerni_plan *plan)
{
    kerni_array values = {.name = "row_gradients->values"};
    KERNI_TRY_AS(kerni_check_matrix(&found->values, false, &values), "row_gradients->values.");
    const int64_t widest = kerni_widest_table(job);
    KERNI_REQUIRE(found->values.dim == widest,
                  "row_gradients->values.dim must be the widest table's %" PRId64 ", not %" PRId64, widest,
                  found->values.dim);
    const kerni_array outputs[] = {values,
                                   {"row_gradients->offsets", found->offsets, 8 * (job->table_count + 1)},
                                   {"row_gradients->rows", found->rows, 8 * found->values.count}};
    for (int i = 0; i < KERNI_COUNT(outputs); i++)
        KERNI_TRY(kerni_add_region(&plan->outputs, -1, outputs[i]));
    return KERN_OK;
}

static bool is_sortable(const kerni_lookup_job *job, int64_t t)
{
    const int lookup_bits = kerni_bit_width(kerni_max(job->bags.index_count, job->bag_count));
    return kerni_row_bits(&job->tables[t]) + lookup_bits <= 64;
}

static kern_status check_sortable(const kerni_lookup_job *job)
{
    if (job->set && is_sortable(job, kerni_checked(job->set)->weakest[KERNI_WEAKEST_ROW_COUNT]))
        return KERN_OK;
    for (int64_t t = 0; t < job->table_count; t++)
        if (!is_sortable(job, t))
            return KERNI_FAIL(KERN_UNSUPPORTED,
                              "tables[%" PRId64 "].rows.count, %" PRId64
                              ", and the number of lookups or bags need more than 64 bits together",
                              t, job->tables[t].rows.count);
    return KERN_OK;
}

static kern_status check_and_run(kern_context *ctx, const kerni_lookup_arguments *arguments,
                                 kerni_backward_job *job, kern_row_gradients *found, kerni_plan *plan)
{
    KERNI_TRY(kerni_plan_begin(ctx, arguments, &job->lookup, plan));
    KERNI_TRY(check_sortable(&job->lookup));
    if (job->step)
        KERNI_TRY(note_state(job, plan));
    if (found)
        KERNI_TRY(note_row_gradients(&job->lookup, found, plan));
    job->row_gradients = found;
    KERNI_TRY(kerni_add_region(&plan->outputs, -1,
                               kerni_optional("sample_weight_gradient", job->sample_weight_gradient,
                                              4 * job->lookup.bags.index_count)));
    KERNI_TRY(kerni_check_regions(plan));
    return KERNI_KERNEL(ctx, embedding_backward)(ctx, job);
}

static kern_status run(kern_context *ctx, const kerni_lookup_arguments *arguments, kerni_backward_job *job,
                       kern_row_gradients *found)
{
    kerni_plan plan;
    kern_status status = check_and_run(ctx, arguments, job, found, &plan);
    kerni_plan_end(ctx, &plan);
    return status;
}

static kern_status update(kern_context *ctx, const kerni_lookup_arguments *arguments,
                          const kern_optimizer *optimizer, double learning_rate,
                          float *sample_weight_gradient)
{
    kerni_step step;
    kerni_backward_job job = {.step = &step, .sample_weight_gradient = sample_weight_gradient};
    KERNI_TRY(kerni_plan_step(optimizer, learning_rate, &step, &job.max_gradient));
    return run(ctx, arguments, &job, NULL);
}

static kern_status find_gradients(kern_context *ctx, const kerni_lookup_arguments *arguments,
                                  const kern_row_gradients *row_gradients, float *sample_weight_gradient)
{
    kern_row_gradients found;
    KERNI_TRY(kerni_read_sized("row_gradients", row_gradients, &found, sizeof found));
    kerni_backward_job job = {.sample_weight_gradient = sample_weight_gradient};
    KERNI_TRY_AS(kerni_plan_clamp(found.max_gradient, &job.max_gradient), "row_gradients->");
    return run(ctx, arguments, &job, row_gradients ? &found : NULL);
}

kern_status kern_embedding_update(kern_context *ctx, const kern_table *tables, int64_t table_count,
                                  const kern_bags *bags, const kern_rows *gradient,
                                  const kern_optimizer *optimizer, double learning_rate,
                                  float *sample_weight_gradient)
{
    KERNI_LOG(kern_embedding_update, ctx, tables, table_count, bags, gradient, optimizer, learning_rate,
              sample_weight_gradient);
    const kerni_lookup_arguments arguments = {
        .tables = tables, .table_count = table_count, .bags = bags, .matrix = gradient, .call = KERNI_UPDATE};
    return update(ctx, &arguments, optimizer, learning_rate, sample_weight_gradient);
}

kern_status kern_table_set_update(kern_context *ctx, const kern_table_set *set, const kern_bags *bags,
                                  const kern_rows *gradient, const kern_optimizer *optimizer,
                                  double learning_rate, float *sample_weight_gradient)
{
    KERNI_LOG(kern_table_set_update, ctx, set, bags, gradient, optimizer, learning_rate,
              sample_weight_gradient);
    KERNI_REQUIRE(set, "set must not be NULL");
    const kerni_lookup_arguments arguments = {
        .set = set, .bags = bags, .matrix = gradient, .call = KERNI_UPDATE};
    return update(ctx, &arguments, optimizer, learning_rate, sample_weight_gradient);
}

kern_status kern_embedding_backward(kern_context *ctx, const kern_table *tables, int64_t table_count,
                                    const kern_bags *bags, const kern_rows *gradient,
                                    const kern_row_gradients *row_gradients, float *sample_weight_gradient)
{
    KERNI_LOG(kern_embedding_backward, ctx, tables, table_count, bags, gradient, row_gradients,
              sample_weight_gradient);
    const kerni_lookup_arguments arguments = {.tables = tables,
                                              .table_count = table_count,
                                              .bags = bags,
                                              .matrix = gradient,
                                              .call = KERNI_BACKWARD};
    return find_gradients(ctx, &arguments, row_gradients, sample_weight_gradient);
}

kern_status kern_table_set_backward(kern_context *ctx, const kern_table_set *set, const kern_bags *bags,
                                    const kern_rows *gradient, const kern_row_gradients *row_gradients,
                                    float *sample_weight_gradient)
{
    KERNI_LOG(kern_table_set_backward, ctx, set, bags, gradient, row_gradients, sample_weight_gradient);
    KERNI_REQUIRE(set, "set must not be NULL");
    const kerni_lookup_arguments arguments = {
        .set = set, .bags = bags, .matrix = gradient, .call = KERNI_BACKWARD};
    return find_gradients(ctx, &arguments, row_gradients, sample_weight_gradient);
}
