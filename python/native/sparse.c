/* AUC. */
#include "binding.h"

static PyObject *auc(call *c, PyObject *const *args)
{
    const array *predictions = read_array(c, args[0], "predictions", 0),
                *labels = read_array(c, args[1], "labels", 0);
    const int64_t n = predictions->count;
    REQUIRE(c, predictions->ndim == 1, "predictions must have 1 dimension, not %d", predictions->ndim);
    REQUIRE(c, labels->count == n, "labels must have %" PRId64 " elements, not %" PRId64, n, labels->count);
    const float *weights = read_values(c, args[2], "weights", OPTIONAL, KERN_F32, n);
    void *on_device = new_vector(c, KERN_I64, 1)->data;
    double area = 0;
    RUN(c, kern_auc(c->ctx, predictions->type, predictions->data, labels->type, labels->data, weights, 1, n,
                    on_device));
    RUN(c, kern_copy(c->ctx, on_device, &area, sizeof area));
    RUN(c, kern_synchronize(c->ctx));
    return BUILD(c, "d", area);
}

const binding sparse_bindings[] = {BINDING(auc, 3), {0}};
