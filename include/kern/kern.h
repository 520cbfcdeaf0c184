/** @file
 *  All of kern. Start with core.h, which holds the rules that every call follows.
 */
#ifndef KERN_KERN_H
#define KERN_KERN_H

#include "advisor.h"
#include "cache.h"
#include "context.h"
#include "conv.h"
#include "core.h"
#include "embedding.h"
#include "ids.h"
#include "layers.h"
#include "linear.h"
#include "log.h"
#include "matrix.h"
#include "observer.h"
#include "optimizer.h"
#include "pooling.h"
#include "quantize.h"
#include "rows.h"
#include "select.h"
#include "small_floats.h"
#include "sparse.h"
#include "statistics.h"
#include "table_set.h"
#include "weight_groups.h"
#include "weights.h"
#include "window.h"

#endif
