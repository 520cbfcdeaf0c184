/* Checks at compile time that no sized struct of the API ends in padding. A field that a later version added
 * there would not change the struct's size, so kern could not tell the versions apart. */
#include <stddef.h>

#include "kern/kern.h"

#define ENDS_WITH(type, field)                                                                               \
    _Static_assert(offsetof(type, field) + sizeof(__typeof__(((type *)0)->field)) == sizeof(type), #type)
ENDS_WITH(kern_cpu_options, allocator);
ENDS_WITH(kern_weights_options, reserved);
ENDS_WITH(kern_grouped_codes, input_groups);
ENDS_WITH(kern_weights_open_options, reserved);
ENDS_WITH(kern_weights_info, scale_type);
ENDS_WITH(kern_linear_options, reserved);
ENDS_WITH(kern_windows, axes);
ENDS_WITH(kern_conv_options, residual_qparams);
ENDS_WITH(kern_average_pool_options, reserved);
ENDS_WITH(kern_choose_options, rounding);
ENDS_WITH(kern_requantize_params, float_bias);
ENDS_WITH(kern_observer_options, reserved);
ENDS_WITH(kern_observer_info, skipped);
ENDS_WITH(kern_clip_options, upper_percentile);
ENDS_WITH(kern_rows_options, reserved);
ENDS_WITH(kern_table, cache);
ENDS_WITH(kern_bags, feature_order);
ENDS_WITH(kern_row_gradients, max_gradient);
ENDS_WITH(kern_optimizer, reserved);
ENDS_WITH(kern_cache_options, reserved);
ENDS_WITH(kern_cache_info, evictions);
ENDS_WITH(kern_jagged, reserved);
ENDS_WITH(kern_bucketize_options, keeps_indices);
ENDS_WITH(kern_unique_options, needed);
ENDS_WITH(kern_slot_map, missing);
ENDS_WITH(kern_raw_ids, admitted);
ENDS_WITH(kern_zipf_options, rows);
