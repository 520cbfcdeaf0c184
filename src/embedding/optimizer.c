#include "entry/optimizer.h"

#include <float.h>
#include <math.h>

#include "entry/arguments.h"

#define REQUIRE_AMOUNT(name, x)                                                                              \
    KERNI_REQUIRE((x) >= 0 && (x) <= FLT_MAX, "%s must be finite and not negative, not %g", name, x)

static kern_status check_numbers(const kern_optimizer *o, double learning_rate)
{
    REQUIRE_AMOUNT("learning_rate", learning_rate);
    REQUIRE_AMOUNT("optimizer->weight_decay", o->weight_decay);
    REQUIRE_AMOUNT("optimizer->epsilon", o->epsilon);
    REQUIRE_AMOUNT("optimizer->trust", o->trust);

    KERNI_REQUIRE(o->beta1 >= 0 && o->beta1 < 1, "optimizer->beta1 must be in [0, 1), not %g", o->beta1);
    KERNI_REQUIRE(o->beta2 >= 0 && o->beta2 < 1, "optimizer->beta2 must be in [0, 1), not %g", o->beta2);
    return KERN_OK;
}

static kern_status check_choices(const kern_optimizer *o)
{
    KERNI_REQUIRE_UNSET("optimizer", o->reserved);
    KERNI_REQUIRE(kerni_is_optimizer(o->kind), "optimizer->kind is unknown: %d", (int)o->kind);
    KERNI_REQUIRE_ENUM("optimizer->decay", o->decay, KERN_DECAY_DECOUPLED);
    KERNI_REQUIRE_ENUM("optimizer->rounding", o->rounding, KERN_WEIGHT_NEAREST);
    KERNI_REQUIRE(o->step >= kerni_is_like_adam(o->kind),
                  "optimizer->step must count from 1, and is %" PRId64, o->step);
    return KERN_OK;
}

/* By squaring, since the last bit of pow() depends on the C library. */
static float bias_correction(double beta, int64_t step)
{
    double power = 1;
    for (step = kerni_max(step, 1); step > 0; step /= 2) {
        power *= step % 2 ? beta : 1;
        beta *= beta;
    }
    return (float)(1 / (1 - power));
}

static double or_default(double x, double otherwise) { return x != 0 ? x : otherwise; }

/* Steps without a number must not repeat their noise, even if each has a new context or thread. So the
 * process counts them, downwards from -1, where no number of a caller lies. */
static uint64_t noise_key(const kern_optimizer *o)
{
    static _Atomic int64_t last_unnumbered;
    return kerni_random(kerni_random(o->seed, 0), (uint64_t)(o->step > 0 ? o->step : --last_unnumbered));
}

static kern_status check_room(const char *name, const float *data, int64_t room, int64_t needed,
                              kerni_array *used)
{
    KERNI_REQUIRE(data || needed == 0, "%s must not be NULL", name);
    KERNI_REQUIRE(room >= needed || needed == 0,
                  "%s_count is %" PRId64 ", but this optimizer keeps %" PRId64 " values", name, room, needed);
    *used = (kerni_array){name, data, 4 * needed};
    return KERN_OK;
}

kern_status kerni_check_state(kern_optimizer_kind kind, const kern_table *table, kerni_array *state)
{
    const int64_t rows = table->rows.count, weights = rows * table->rows.dim;
    const int64_t variances = kerni_has_weight_variance(kind) ? weights
                              : kerni_has_row_variance(kind)  ? rows
                                                              : 0;
    KERNI_TRY(check_room("momentum", table->momentum, table->momentum_count,
                         kerni_has_momentum(kind) ? weights : 0, &state[0]));
    return check_room("variance", table->variance, table->variance_count, variances, &state[1]);
}

kern_status kerni_plan_clamp(double theirs, float *max_gradient)
{
    KERNI_REQUIRE(theirs >= 0, "max_gradient must not be negative or NaN: %g", theirs);
    *max_gradient = theirs == 0 || theirs > FLT_MAX ? INFINITY : (float)theirs;
    return KERN_OK;
}

kern_status kerni_plan_step(const kern_optimizer *optimizer, double learning_rate, kerni_step *step,
                            float *max_gradient)
{
    kern_optimizer o;
    KERNI_TRY(kerni_read_sized("optimizer", optimizer, &o, sizeof o));
    KERNI_TRY(check_choices(&o));
    KERNI_TRY(check_numbers(&o, learning_rate));
    KERNI_TRY_AS(kerni_plan_clamp(o.max_gradient, max_gradient), "optimizer->");
    const double beta1 = or_default(o.beta1, 0.9), beta2 = or_default(o.beta2, 0.999);
    const double decoupled = o.decay == KERN_DECAY_DECOUPLED ? o.weight_decay : 0;
    const bool is_lamb = kerni_is_lamb(o.kind);
    *step = (kerni_step){.kind = o.kind,
                         .rate = (float)learning_rate,
                         .epsilon = (float)fmax(or_default(o.epsilon, 1e-8), FLT_MIN),
                         .trust = (float)or_default(o.trust, 0.001),

                         .beta1 = (float)beta1,
                         .beta2 = (float)beta2,
                         .rest1 = (float)(1 - beta1),
                         .rest2 = (float)(1 - beta2),
                         .correction1 = bias_correction(beta1, o.step),
                         .correction2 = bias_correction(beta2, o.step),
                         .gradient_decay = o.decay == KERN_DECAY_L2 ? (float)o.weight_decay : 0,
                         .direction_decay = is_lamb ? (float)decoupled : 0,
                         .weight_kept = is_lamb ? 1 : (float)(1 - learning_rate * decoupled),
                         .stochastic = o.rounding == KERN_WEIGHT_STOCHASTIC,
                         .noise_key = noise_key(&o)};
    return KERN_OK;
}
