/* Checks of an optimizer's arguments, which embeddings and dense layers share. embedding/optimizer.c has
 * them. */
#ifndef KERNI_ENTRY_OPTIMIZER_H
#define KERNI_ENTRY_OPTIMIZER_H

#include "entry/arguments.h"
#include "formulas/optimizer_step.h"

/* Checks the caller's arguments, and works out all that is the same for every row. */
kern_status kerni_plan_step(const kern_optimizer *optimizer, double learning_rate, kerni_step *step,
                            float *max_gradient);

/* Checks that a table has room for the state that `kind` keeps, and fills in two arrays, the momentum and the
 * variance, as far as they are used. Its messages start with the name of a field. */
kern_status kerni_check_state(kern_optimizer_kind kind, const kern_table *table, kerni_array *state);

/* Spells out a `max_gradient`, which is infinite if nothing is clamped. Its message starts with that name. */
kern_status kerni_plan_clamp(double theirs, float *max_gradient);

#endif
