/* Choosing a scale and a zero point, as FBGEMM does and as PyTorch's observers do. */
#include <math.h>

#include "reference.h"

static float in_form(float scale, const kern_choose_options *options)
{
    if (options->scale_form == KERN_SCALE_ANY || scale == 0)
        return scale;
    float below = ldexpf(1, ilogbf(scale));
    return below == scale ? scale : 2 * below;
}

static void as_fbgemm(float min, float max, const kern_choose_options *options, kern_qparams *p)
{
    double lo = p->qmin, hi = p->qmax, n = hi - lo;
    bool symmetric = options->scheme == KERN_SYMMETRIC && min < 0 && max > 0;
    if (symmetric) {
        double h = floor(n / 2), k = fmaxf(-min / (float)(h + 1), max / (float)h);
        min = (float)(-(h + 1) * k);
        max = (float)(h * k);
    }
    float s = (float)(((double)max - min) / n), least = 6.1e-5F;
    if (s == 0 || isinf(1 / s))
        s = 0.1F;
    s = in_form(s, options);
    if (s < least) {
        if (min == 0) {
            max = least * (float)n;
        } else if (max == 0) {
            min = -least * (float)n;
        } else {
            min *= least / s;
            max *= least / s;
        }
        s = least;
    }
    double a = (double)min / s, b = (double)max / s;
    double z = symmetric ? (lo + hi) / 2 : fabs(lo) + fabs(a) < fabs(hi) + fabs(b) ? lo - a : hi - b;
    p->scale = s;
    p->zero_point = (int32_t)nearbyint(ref_saturate(z, p));
}

static void as_observer(float min, float max, kern_dtype code_type, const kern_choose_options *options,
                        kern_qparams *p)
{
    float n = (float)((double)p->qmax - p->qmin), eps = 0x1p-23F;
    if (options->scheme == KERN_SYMMETRIC) {
        p->scale = fmaxf(in_form(fmaxf(-min, max) / (n / 2), options), eps);
        p->zero_point = code_type != KERN_U8 ? 0 : options->qmax == 0 ? 128 : (p->qmin + p->qmax) / 2;
    } else {
        p->scale = fmaxf(in_form((max - min) / n, options), eps);
        p->zero_point = (int32_t)ref_saturate((double)p->qmin - nearbyintf(min / p->scale), p);
    }
}

kern_qparams ref_choose(float min, float max, kern_dtype code_type, const kern_choose_options *options)
{
    kern_qparams p = ref_spell_out(
        code_type,
        (kern_qparams){.qmin = options->qmin, .qmax = options->qmax, .rounding = options->rounding});
    p.qmin = (int32_t)fmax(p.qmin, -0x1p24);
    p.qmax = (int32_t)fmin(p.qmax, 0x1p24 - 1);
    if (options->method != KERN_CHOOSE_OBSERVER)
        as_fbgemm(fminf(min, 0), fmaxf(max, 0), options, &p);
    else
        as_observer(fminf(min, 0), fmaxf(max, 0), code_type, options, &p);
    return p;
}
