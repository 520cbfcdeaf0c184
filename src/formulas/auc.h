/* The area under an ROC curve. Samples are sorted by prediction. A ranking sums up a run of sorted samples,
 * and neighbouring rankings are joined in a tree that has the same shape on every device. */
#ifndef KERNI_FORMULAS_AUC_H
#define KERNI_FORMULAS_AUC_H

#include <float.h>

#include "formulas/floats.h"

/* Each node of the tree joins up to this many rankings, from left to right. Results depend on it. */
enum { KERNI_AUC_FAN = 256 };

typedef struct kerni_sample {
    float prediction, label, weight;
} kerni_sample;

KERNI_INLINE bool kerni_is_good_sample(kerni_sample s)
{
    return s.prediction == s.prediction && s.label >= 0 && s.label <= 1 && s.weight >= 0 &&
           s.weight <= FLT_MAX;
}

/* A key that sorts as the predictions do, with -0 equal to +0. */
KERNI_INLINE uint32_t kerni_prediction_key(float prediction)
{
    const uint32_t bits = kerni_f32_bits(prediction + 0.0F);
    return bits ^ ((uint32_t)((int32_t)bits >> 31) | 1U << 31);
}

/* The weight of some samples, split by their labels. */
typedef struct kerni_mass {
    double positive, negative;
} kerni_mass;

/* What the area needs to know of a run of sorted samples. */
typedef struct kerni_ranking {
    double area; /* the weight of the pairs that are in the right order, and half that of ties */
    kerni_mass all;
    kerni_mass first, last; /* of the samples that have `first_key`, and `last_key` */
    uint32_t first_key, last_key;
} kerni_ranking;

KERNI_INLINE kerni_ranking kerni_rank_one(uint32_t key, float label, float weight)
{
    const kerni_mass m = {(double)weight * label, weight * (1 - (double)label)};
    return (kerni_ranking){.area = 0.5 * m.positive * m.negative,
                           .all = m,
                           .first = m,
                           .last = m,
                           .first_key = key,
                           .last_key = key};
}

KERNI_INLINE kerni_mass kerni_add_mass(kerni_mass a, kerni_mass b)
{
    return (kerni_mass){a.positive + b.positive, a.negative + b.negative};
}

/* The ranking of run `a` followed by run `b`. */
KERNI_INLINE kerni_ranking kerni_join(kerni_ranking a, kerni_ranking b)
{
    const double tie = a.last_key == b.first_key; /* a factor, since a branch would be mispredicted */
    const kerni_mass tied = {tie * a.last.positive, tie * a.last.negative};
    const double across = (a.all.negative - 0.5 * tied.negative) * b.first.positive +
                          a.all.negative * (b.all.positive - b.first.positive) +
                          0.5 * tied.positive * b.first.negative;
    return (kerni_ranking){.area = a.area + (b.area + across),
                           .all = kerni_add_mass(a.all, b.all),
                           .first = a.first_key == b.first_key ? kerni_add_mass(a.first, b.first) : a.first,
                           .last = b.first_key == b.last_key ? kerni_add_mass(tied, b.last) : b.last,
                           .first_key = a.first_key,
                           .last_key = b.last_key};
}

/* Node `number` of the level above `count` rankings. */
KERNI_SHARED kerni_ranking kerni_join_node(const kerni_ranking *level, int64_t count, int64_t number)
{
    const int64_t first = number * KERNI_AUC_FAN;
    kerni_ranking node = level[first];
    for (int64_t i = first + 1; i < kerni_min(count, first + KERNI_AUC_FAN); i++)
        node = kerni_join(node, level[i]);
    return node;
}

/* The AUC of all samples. It is 0.5 if they lack either class. */
KERNI_SHARED double kerni_area_share(kerni_ranking root)
{
    const double pairs = root.all.positive * root.all.negative;
    return pairs == 0 ? 0.5 : root.area < pairs ? root.area / pairs : 1;
}

#endif
