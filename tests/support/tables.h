/* Tables of rows in guarded memory. */
#ifndef TESTS_SUPPORT_TABLES_H
#define TESTS_SUPPORT_TABLES_H

#include "tests/reference/reference.h"

/* A table whose bytes are UNTOUCHED. At random it is dense, or has gaps between its rows. */
kern_rows new_table(kern_row_format format, int64_t count, int64_t dim);
void assert_gaps_untouched(const kern_rows *table);

/* Rows that every format can hold: constant ones, ties, zeros, subnormals and ordinary values. random_table()
 * packs such rows, and makes the table read-only. */
void random_row(float *x, int64_t dim);
kern_rows random_table(kern_row_format format, int64_t count, int64_t dim);

/* Writable tables. uniform_table() has values in [-1, 1] and takes a float format; table_of() packs the rows
 * of `x`. */
kern_rows uniform_table(kern_row_format format, int64_t count, int64_t dim);
kern_rows table_of(kern_row_format format, int64_t count, int64_t dim, const float *x);

/* The table's values, unpacked into a dense array. */
float *values_of(const kern_rows *table);

/* Compares tables of one float format, and checks that the gaps between the rows of `actual` are
 * untouched. */
void assert_same_rows(const kern_rows *actual, const kern_rows *expected, const char *what);

#endif
