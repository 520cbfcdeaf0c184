/* Bad arguments to kern_transpose(): each is refused by name, and leaves the output untouched. */
#include "tests/support/support.h"

static const float src[8];
static float dst[8];
static const int64_t too_long = INT64_MAX / 2, half_long = INT64_C(1) << 32;

#define REFUSED(call, words)                                                                                 \
    do {                                                                                                     \
        memset(dst, UNTOUCHED, sizeof dst);                                                                  \
        ASSERT_FAILS(KERN_INVALID_ARGUMENT, call, words);                                                    \
        ck_assert(is_untouched(dst, sizeof dst));                                                            \
    } while (0)

START_TEST(refuses_bad_arguments)
{
    REFUSED(kern_transpose(NULL, 3, 2, 4, src, 0, dst, 0), "element_size");
    REFUSED(kern_transpose(NULL, 0, 2, 4, src, 0, dst, 0), "element_size");
    REFUSED(kern_transpose(NULL, 16, 1, 2, src, 0, dst, 0), "element_size");
    REFUSED(kern_transpose(NULL, 4, -2, 4, src, 0, dst, 0), "rows must be");
    REFUSED(kern_transpose(NULL, 4, 2, -4, src, 0, dst, 0), "cols must be");
    REFUSED(kern_transpose(NULL, 4, 2, 4, NULL, 0, dst, 0), "src must not be NULL");
    REFUSED(kern_transpose(NULL, 4, 2, 4, src, 0, NULL, 0), "dst must not be NULL");
    REFUSED(kern_transpose(NULL, 4, 2, 4, src, 3, dst, 0), "src_stride");
    REFUSED(kern_transpose(NULL, 4, 2, 4, src, -4, dst, 0), "src_stride");
    REFUSED(kern_transpose(NULL, 4, 2, 4, src, 0, dst, 1), "dst_stride");
    REFUSED(kern_transpose(NULL, 4, 2, 4, src, too_long, dst, 0), "src is too large");
    REFUSED(kern_transpose(NULL, 4, 2, 4, src, 0, dst, INT64_MAX), "dst is too large");
    REFUSED(kern_transpose(NULL, 4, 0, 4, src, INT64_MAX, dst, 0), "src is too large");
    REFUSED(kern_transpose(NULL, 4, half_long, half_long, src, 0, dst, 0), "src is too large");
    REFUSED(kern_transpose(NULL, 4, 2, 4, dst, 0, dst, 0), "dst overlaps src");
    REFUSED(kern_transpose(NULL, 4, 2, 2, dst, 0, dst + 3, 0), "dst overlaps src");
    REFUSED(kern_transpose(NULL, 4, 2, 2, dst + 3, 0, dst, 0), "dst overlaps src");
    ASSERT_OK(kern_transpose(NULL, 4, 0, 4, NULL, 0, NULL, 0));
}
END_TEST

SUITE(transpose_arguments, RUN_ONCE) { tcase_add_test(tests, refuses_bad_arguments); }
