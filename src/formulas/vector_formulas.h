/* The formulas that every device compiles for its own lanes. The includer first supplies VEC_INLINE, `vf32`,
 * `vint` and their operations, as the CPU's scalar tier defines them. */
#ifndef KERNI_FORMULAS_VECTOR_FORMULAS_H
#define KERNI_FORMULAS_VECTOR_FORMULAS_H

#include "formulas/activation.h"
#include "formulas/fp8.h"
#include "formulas/optimizer.h"
#include "formulas/range_search.h"
#include "formulas/row_header.h"

#endif
