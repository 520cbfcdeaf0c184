#include "support.h"

uint32_t random_bits(void)
{
    static uint64_t state = 2026;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(state >> 32);
}

int64_t random_in(int64_t least, int64_t most) { return least + random_bits() % (most - least + 1); }

double random_real(double least, double most) { return least + (most - least) * random_bits() * 0x1p-32; }

const kern_dtype float_types[] = {KERN_F32, KERN_F16, KERN_BF16};
const kern_dtype code_types[] = {KERN_U8, KERN_I8, KERN_I32};

kern_qparams random_qparams(kern_dtype code_type)
{
    static const float scales[] = {1, 0.25F, 0.3F, 1.0F / 255, 4e-39F, 3e38F};
    kern_qparams p = {.scale = random_in(0, 2) ? (float)exp(random_real(-9, 3)) : RANDOM_OF(scales),
                      .rounding = random_in(0, 1) ? KERN_ROUND_THEN_ADD : (kern_rounding)random_in(0, 3)};
    kern_qparams range = ref_spell_out(code_type, p);
    if (random_in(0, 2) == 0) {
        int64_t shrink = code_type == KERN_I32 ? INT64_C(1) << random_in(0, 24) : 1;
        range.qmin = (int32_t)(random_in(range.qmin, range.qmax) / shrink);
        range.qmax = (int32_t)random_in(range.qmin, range.qmax / shrink);
        p.qmin = range.qmin;
        p.qmax = range.qmax;
    }
    bool small = range.qmin <= 0 && range.qmax >= 1 && random_in(0, 2) == 0;
    p.zero_point = (int32_t)(small ? random_in(0, 1) : random_in(range.qmin, range.qmax));
    return p;
}

kern_choose_options random_choose_options(kern_dtype code_type)
{
    kern_choose_options options = {.size = sizeof options};
    options.method = (kern_choose_method)random_in(0, 2);
    options.scheme = (kern_scheme)random_in(0, 1);
    options.scale_form = random_in(0, 4) ? KERN_SCALE_ANY : KERN_SCALE_POWER_OF_TWO;
    options.rounding = (kern_rounding)random_in(0, 3);
    if (random_in(0, 1)) {
        int32_t half = 1 << random_in(1, code_type == KERN_I32 ? 24 : 7);
        options.qmin = code_type == KERN_U8 ? 0 : -half + (int32_t)random_in(0, 1);
        options.qmax = code_type == KERN_U8 ? 2 * half - 1 : half - 1;
    }
    return options;
}

float random_value_for(const kern_qparams *p)
{
    static const float oddities[] = {NAN,   -NAN,   INFINITY, -INFINITY, 0,        -0.0F, 1e-42F,
                                     3e38F, -3e38F, 1e30F,    0x1p31F,   -0x1p31F, 65504};
    int64_t kind = random_in(0, 15);
    if (kind == 0)
        return RANDOM_OF(oddities);
    double code = kind == 1   ? p->qmin
                  : kind == 2 ? p->qmax
                  : kind < 6  ? p->zero_point
                              : random_real(p->qmin, p->qmax);
    code += random_real(-3, 3);
    if (random_in(0, 1))
        code = floor(code) + 0.5;
    return (float)(code - p->zero_point) * p->scale;
}

int64_t elements_of(shape s) { return s.outer * s.channels * s.inner; }
int64_t channel_of(shape s, int64_t i) { return i / s.inner % s.channels; }

shape random_shape(void)
{
    switch (random_in(0, 6)) {
    case 0: return (shape){1, 1, random_in(0, 200)};
    case 1: return (shape){random_in(1, 2), 1, random_in(900, 2500)};
    case 2: return (shape){random_in(0, 3), random_in(0, 40), random_in(0, 70)};
    case 3: return (shape){random_in(1, 90), random_in(1, 70), 1};
    case 4: return (shape){random_in(1, 3), random_in(300, 1200), random_in(1, 3)};
    case 5: return (shape){random_in(60, 70), random_in(2, 3), random_in(10, 50)};
    default: return (shape){1, random_in(2, 4), random_in(1000, 2200)};
    }
}

const shape large_shapes[] = {
    {1, 1, 400003}, {1, 3, 130001}, {1, 1100, 384}, {1, 2500, 131}, {50, 3, 2600}, {3, 70, 2100},
    {130001, 3, 1}, {1500, 256, 1}, {130, 3001, 1}, {2, 70000, 3},  {70, 120, 49}, {30, 900, 15},
};
