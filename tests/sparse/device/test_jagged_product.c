/* The product of vectors and jagged matrices, against its meaning. The sparse suite checks its bits. */
#include "calls.h"

START_TEST(multiplies_an_example)
{
    /* Two heads of one column. The width cuts the first segment, and is longer than the others. */
    kern_jagged j = JAGGED(1, KERN_BOUNDS_LENGTHS, I32(3, 0, 1), F32(1, 2, 3, 4, 5, 6, 7, 8));
    j.count /= j.dim = 2;
    float vectors[] = {1, 10, 100, 1000, 9, 9, 9, 9, 2, 9, 3, 9};
    EXAMPLE("forward", PRODUCT, .jagged = j, .heads = 2, .width = 2, .vectors = vectors,
            .out = F32(31, 4200, 0, 0, 14, 24));
    EXAMPLE("backward", PRODUCT_BACKWARD, .jagged = j, .heads = 2, .width = 2, .vectors = vectors,
            .gradient = F32(1, 2, 3, 4, 5, 6), .vector_gradient = F32(1, 3, 4, 8, 0, 0, 0, 0, 35, 0, 48, 0),
            .value_gradient = F32(1, 200, 10, 2000, 0, 0, 10, 18));
}
END_TEST

static double exact_product(const sparse_call *c, int64_t i, double *error)
{
    return ref_product_in_double(&c->jagged, c->heads, c->vectors, c->width, i, error);
}

static int64_t out_count(const sparse_call *c) { return ref_segments(&c->jagged) * ref_dim(&c->jagged); }

/* The most that rounding to the type can change x. */
static double rounding_error(kern_dtype type, double x)
{
    return type == KERN_F16 ? fabs(x) * 0x1p-11 + 0x1p-25 : fabs(x) * (type == KERN_BF16 ? 0x1p-8 : 0x1p-24);
}

START_TEST(is_near_the_product_in_double)
{
    const sparse_call c =
        check_random_call(PRODUCT, (sparse_plan){2, 3, 200, 19, .variant = _i, .plain = true});
    for (int64_t i = 0; i < out_count(&c); i++) {
        double error;
        const double exact = exact_product(&c, i, &error), found = ref_load(c.jagged.type, c.out, i);
        if (!(fabs(found - exact) <= error + rounding_error(c.jagged.type, found)))
            ck_abort_msg("out[%" PRId64 "] is %.9g and not %.9g", i, found, exact);
    }
}
END_TEST

/* The function whose gradients the backward gives. */
static double loss(const sparse_call *c)
{
    double sum = 0, error;
    for (int64_t i = 0; i < out_count(c); i++)
        sum += ref_load(c->jagged.type, c->gradient, i) * exact_product(c, i, &error);
    return sum;
}

/* The loss is linear in each element, so a wide step is as good as a narrow one. */
static void check_slopes(const sparse_call *c, void *array, const void *gradient, int64_t n)
{
    const kern_dtype type = c->jagged.type;
    for (int64_t i = 0; i < n; i++) {
        const double kept = ref_load(type, array, i), found = ref_load(type, gradient, i);
        ref_store(type, array, i, 1);
        const double above = loss(c);
        ref_store(type, array, i, -1);
        const double slope = (above - loss(c)) / 2;
        ref_store(type, array, i, kept);
        if (!(fabs(found - slope) <= 1e-5 + rounding_error(type, found)))
            ck_abort_msg("gradient %" PRId64 " of %" PRId64 " is %.9g and not %.9g", i, n, found, slope);
    }
}

START_TEST(gradients_match_finite_differences)
{
    sparse_call c = random_call(PRODUCT_BACKWARD, (sparse_plan){2, 2, 4, 5, .variant = _i, .plain = true});
    const int64_t elements = c.jagged.count * c.jagged.dim,
                  factors = ref_segments(&c.jagged) * c.heads * --c.width;
    for (int64_t i = 0; i < factors; i++) /* the narrower width cuts some segments, and moves the vectors */
        ref_store(c.jagged.type, c.vectors, i, random_real(-2, 2));
    check_against_reference(&c, "the gradients");
    check_slopes(&c, c.vectors, c.vector_gradient, factors);
    check_slopes(&c, c.jagged.values, c.value_gradient, elements);
}
END_TEST

/* The widths run past each tier's vectors and panels. */
START_TEST(takes_heads_of_any_width)
{
    static const int64_t dims[] = {1, 7, 15, 16, 17, 31, 32, 33, 48, 64, 65, 100, 128, 129, 257};
    for (int i = 0; i < COUNT(dims); i++) {
        const sparse_plan plan = {1, 2, 6, dims[i], .variant = _i, .plain = true};
        check_random_call(PRODUCT, plan);
        check_random_call(PRODUCT_BACKWARD, plan);
        release_device_copies();
    }
}
END_TEST

SUITE(jagged_product, RUN_ON_EACH_TIER)
{
    tcase_add_test(tests, multiplies_an_example);
    tcase_add_loop_test(tests, is_near_the_product_in_double, 0, COUNT(float_types));
    tcase_add_loop_test(tests, gradients_match_finite_differences, 0, COUNT(float_types));
    tcase_add_loop_test(tests, takes_heads_of_any_width, 0, COUNT(float_types));
}
