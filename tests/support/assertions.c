#include "support.h"

bool same_value(double a, double b)
{
    return isnan(a) ? isnan(b) != 0 : a == b && !signbit(a) == !signbit(b);
}

void assert_same_array(kern_dtype type, const void *actual, const void *expected, int64_t n, const char *what)
{
    if (n == 0 || memcmp(actual, expected, (size_t)(n * ref_size(type))) == 0)
        return;
    for (int64_t i = 0; i < n; i++) {
        double got = ref_load(type, actual, i), wanted = ref_load(type, expected, i);
        if (!same_value(got, wanted))
            ck_abort_msg("%s: element %" PRId64 " of %" PRId64 ", of type %d, is %.10g and not %.10g", what,
                         i, n, type, got, wanted);
    }
}
