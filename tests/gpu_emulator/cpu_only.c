/* A program that uses each family on the CPU, and so must link without any GPU library. */
#include <kern/kern.h>

int main(void)
{
    void (*volatile const entry_points[])(void) = {
        (void (*)(void))kern_quantize,          (void (*)(void))kern_transpose,
        (void (*)(void))kern_rows_convert,      (void (*)(void))kern_observer_create,
        (void (*)(void))kern_embedding_forward, (void (*)(void))kern_embedding_backward,
        (void (*)(void))kern_interact,          (void (*)(void))kern_dense_update,
        (void (*)(void))kern_report_measure,    (void (*)(void))kern_alloc,
        (void (*)(void))kern_synchronize,
    };
    const float values[] = {2, -1, 3};
    float min = 0, max = 0;
    kern_context *ctx = NULL;
    if (!entry_points[0] || kern_cpu_context_create(NULL, &ctx) != KERN_OK)
        return 1;
    kern_status status = kern_min_max(ctx, KERN_F32, values, 3, &min, &max);
    kern_context_destroy(ctx);
    return status != KERN_OK || min != -1 || max != 3;
}
