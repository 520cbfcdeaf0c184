#include "inputs.h"

static float random_value(bool is_odd)
{
    static const float oddities[] = {0,      -0.0F,   0,        -0.0F,     1e-42F, -1e-42F,
                                     1e-30F, -1e-30F, INFINITY, -INFINITY, NAN};
    return is_odd && random_in(0, 40) == 0 ? RANDOM_OF(oddities) : (float)random_real(-1, 1);
}

kern_rows random_matrix(int64_t count, int64_t dim, bool is_odd)
{
    const kern_rows matrix = new_table(KERN_ROW_F32, count, dim);
    for (int64_t r = 0; r < count; r++)
        for (int64_t i = 0; i < dim; i++)
            ref_store(KERN_F32, row_of(&matrix, r), i, random_value(is_odd));
    return matrix;
}

float *random_vector(int64_t n, bool is_odd)
{
    float *x = GUARDED(float, n);
    for (int64_t i = 0; i < n; i++)
        x[i] = random_value(is_odd);
    make_read_only(x);
    return x;
}

float *random_logits(int64_t n)
{
    float *logits = GUARDED(float, n);
    for (int64_t i = 0; i < n; i++)
        logits[i] = (float)ldexp(random_real(-1, 1), (int)(random_in(0, 3) ? 3 : random_in(-30, 11)));
    return logits;
}

float *random_labels(int64_t n)
{
    float *labels = GUARDED(float, n);
    for (int64_t i = 0; i < n; i++)
        labels[i] = (float)(random_in(0, 3) ? (double)random_in(0, 1) : random_real(0, 1));
    return labels;
}
