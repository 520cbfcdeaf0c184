/* The one header that every suite includes. Check runs each test in its own process, so random numbers start
 * from the same seed in each, and what a test changes does not last. In a loop test, Check's `_i` is the
 * number of the turn. */
#ifndef TESTS_SUPPORT_SUPPORT_H
#define TESTS_SUPPORT_SUPPORT_H

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "assertions.h"
#include "contexts.h"
#include "counting_allocator.h"
#include "guarded.h"
#include "observers.h"
#include "random.h"
#include "suites.h"
#include "tables.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

#endif
