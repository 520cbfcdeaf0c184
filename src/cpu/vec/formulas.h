/* formulas/vector_formulas.h on the vectors of the tier that is being compiled. */
#ifndef KERNI_CPU_VEC_FORMULAS_H
#define KERNI_CPU_VEC_FORMULAS_H

#include "cpu/vec/vec.h"
/* The formulas need the vectors, so this include comes second. */
#include "formulas/vector_formulas.h"

#endif
