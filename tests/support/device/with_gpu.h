/* For the suites that call the GPU's runtime themselves. */
#ifndef TESTS_SUPPORT_DEVICE_WITH_GPU_H
#define TESTS_SUPPORT_DEVICE_WITH_GPU_H

#include "device.h"
#include "runtime_names.h"

#define ASSERT_CUDA(call) ck_assert_int_eq(call, cudaSuccess)

/* A stream that has no order with the default stream, so work that strays onto the default stream shows. */
cudaStream_t new_stream(void);

int device_count(void);

#endif
