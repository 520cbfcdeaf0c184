/* The checksum of stored weights. */
#ifndef KERNI_LINEAR_CHECKSUM_H
#define KERNI_LINEAR_CHECKSUM_H

#include "runtime/base.h"

/* XXH64 with a seed of 0, so that other programs can check a form with a common library. `bytes` must be a
 * multiple of 8, and at least 32. */
uint64_t kerni_checksum(const char *data, int64_t bytes);

#endif
