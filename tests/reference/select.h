/* The operators of kern/select.h, for good arguments and data. ref_jagged_select() is in sparse.h. */
#ifndef TESTS_REFERENCE_SELECT_H
#define TESTS_REFERENCE_SELECT_H

#include "sparse.h"

void ref_jagged_select_backward(const kern_jagged *j, kern_dtype index_type, const void *indices,
                                int64_t index_count, const void *gradient);
void ref_rows_select(const kern_selection *s, kern_dtype index_type);
void ref_rows_select_backward(const kern_selection *s, kern_dtype index_type);
void ref_columns_regroup(const kern_rows *srcs, const kern_column_move *moves, int64_t move_count,
                         const kern_rows *dsts, int64_t dst_count);

#endif
