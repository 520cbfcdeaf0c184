/* The area under the ROC curve. */
#include "cpu/sparse/drivers.h"
#include "entry/arguments.h"
#include "kern/statistics.h"
#include "profile/logged_call.h"

kern_status kern_auc(kern_context *ctx, kern_dtype type, const void *predictions, kern_dtype label_type,
                     const void *labels, const float *weights, int64_t tasks, int64_t n, double *auc)
{
    KERNI_LOG(kern_auc, ctx, type, predictions, label_type, labels, weights, tasks, n, auc);
    KERNI_REQUIRE_FLOAT(type);
    KERNI_REQUIRE(kerni_is_dtype(label_type), "label_type is unknown: %d", (int)label_type);
    KERNI_REQUIRE_LENGTH(tasks);
    KERNI_REQUIRE(n >= 0 && n <= INT32_MAX, "n must be in [0, 2^31), not %" PRId64, n);
    KERNI_REQUIRE(kerni_product_fits(tasks, n), "tasks is too large: the samples exceed 2^56");
    const kerni_array arrays[] = {{"auc", auc, 8 * tasks},
                                  {"predictions", predictions, tasks * n * kerni_dtype_size(type)},
                                  {"labels", labels, tasks * n * kerni_dtype_size(label_type)},
                                  kerni_optional("weights", weights, tasks * n * 4)};
    KERNI_REQUIRE_ARRAYS(arrays, 1);
    const kerni_auc_job job = {.type = type,
                               .label_type = label_type,
                               .predictions = predictions,
                               .labels = labels,
                               .weights = weights,
                               .tasks = tasks,
                               .n = n,
                               .auc = auc};
    return KERNI_KERNEL(ctx, auc)(ctx, &job);
}
