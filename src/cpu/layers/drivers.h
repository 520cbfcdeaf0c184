/* The CPU's implementation of kerni_kernels for the layers family. */
#ifndef KERNI_CPU_LAYERS_DRIVERS_H
#define KERNI_CPU_LAYERS_DRIVERS_H

#include "jobs/kernels.h"

kern_status kerni_cpu_activate(kern_context *ctx, const kerni_activate_job *job);
kern_status kerni_cpu_activate_backward(kern_context *ctx, const kerni_activate_backward_job *job);
kern_status kerni_cpu_interact(kern_context *ctx, const kerni_interact_job *job);
kern_status kerni_cpu_interact_backward(kern_context *ctx, const kerni_interact_job *job);
kern_status kerni_cpu_logistic_loss(kern_context *ctx, const kerni_loss_job *job);
kern_status kerni_cpu_dense_update(kern_context *ctx, const kerni_dense_update_job *job);

#endif
