/* Drawing indices from a Zipf distribution. */
#include "cpu/sparse/drivers.h"
#include "entry/arguments.h"
#include "kern/statistics.h"
#include "profile/logged_call.h"

kern_status kern_zipf(kern_context *ctx, double exponent, kern_dtype type, void *dst, int64_t n,
                      const kern_zipf_options *options)
{
    KERNI_LOG(kern_zipf, ctx, exponent, type, dst, n, options);
    kern_zipf_options ours;
    KERNI_TRY(kerni_read_sized("options", options, &ours, sizeof ours));
    options = &ours;
    KERNI_REQUIRE(exponent > 1 && exponent <= 100, "exponent must be in (1, 100], not %g", exponent);
    KERNI_REQUIRE_INDEX(type);
    KERNI_REQUIRE_LENGTH(n);
    KERNI_REQUIRE_LENGTH(options->first);
    KERNI_REQUIRE_LENGTH(options->rows);
    KERNI_REQUIRE(type == KERN_I64 || (options->rows >= 1 && options->rows <= INT64_C(1) << 31),
                  "options->rows must be in [1, 2^31] for i32, not %" PRId64, options->rows);
    KERNI_REQUIRE(dst || n == 0, "dst must not be NULL");
    const kerni_zipf_job job = {.law = kerni_zipf_law_of(exponent),
                                .seed = options->seed,
                                .first = options->first,
                                .n = n,
                                .wraps = options->rows > 0,
                                .rows = kerni_divisor_of(options->rows),
                                .type = type,
                                .dst = dst};
    return KERNI_KERNEL(ctx, zipf)(ctx, &job);
}
