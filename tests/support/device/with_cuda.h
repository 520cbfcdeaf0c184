/* For the suites that call the CUDA runtime themselves. */
#ifndef TESTS_SUPPORT_DEVICE_WITH_CUDA_H
#define TESTS_SUPPORT_DEVICE_WITH_CUDA_H

#include <cuda_runtime_api.h>

#include "device.h"

#define ASSERT_CUDA(call) ck_assert_int_eq(call, cudaSuccess)

/* A stream that has no order with the default stream, so work that strays onto the default stream shows. */
cudaStream_t new_stream(void);

int device_count(void);

#endif
