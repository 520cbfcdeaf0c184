/* Checks of an optimizer's arguments, which embeddings and dense layers share. embedding/optimizer.c has
 * them. */
#ifndef KERNI_ENTRY_OPTIMIZER_H
#define KERNI_ENTRY_OPTIMIZER_H

#include "entry/arguments.h"
#include "formulas/optimizer_step.h"

/* Checks the caller's optimizer, and works out the part of a step that is the same for every row. */
kern_status kerni_plan_step(const kern_optimizer *optimizer, double learning_rate, kerni_step *step,
                            float *max_gradient);

/* Checks that a table has room for the state that `kind` keeps, and describes the momentum in `state[0]` and
 * the variance in `state[1]`. Messages start with the name of a field. */
kern_status kerni_check_state(kern_optimizer_kind kind, const kern_table *table, kerni_array *state);

/* Checks the caller's `max_gradient`, and gives infinity if nothing is to be clamped. The message starts with
 * the field's name. */
kern_status kerni_plan_clamp(double theirs, float *max_gradient);

#endif
