/* A call of any operator of sparse.h, select.h or statistics.h as data, so that one test can serve them all.
 */
#ifndef TESTS_SPARSE_CALLS_H
#define TESTS_SPARSE_CALLS_H

#include "tests/reference/select.h"
#include "tests/support/support.h"

typedef enum sparse_operator {
    TO_OFFSETS,
    TO_LENGTHS,
    CONCAT, /* the operators from here to PRODUCT_BACKWARD read jagged bounds */
    PERMUTE,
    SELECT,
    BUCKETIZE,
    TO_DENSE,
    TO_JAGGED,
    SELECT_BACKWARD,
    RANGES,
    SUM,
    PRODUCT,
    PRODUCT_BACKWARD,
    COLUMNS_CONCAT,
    COLUMNS_PERMUTE,
    REGROUP,
    ROWS_SELECT,
    ROWS_SELECT_BACKWARD,
    INVERT,
    AUC,
    ZIPF,
    OPERATORS
} sparse_operator;

enum { MOST_SOURCES = 130, MOST_OUTPUTS = 3 };

/* Each field has the argument's name from the public header. Where two operators' names clash, a comment
 * gives the header's name. The selections keep their indices in `permutation` and `permutation_type`, and
 * their `gradient_count` in `dense_count`. `n` also stands for `index_count` and `first_count`, `blocks` for
 * `move_count`, and `out` for `inverse` and `sums`. */
typedef struct sparse_call {
    sparse_operator op;
    kern_dtype type, permutation_type, label_type;
    kern_permute_direction direction;
    int64_t n, src_count, padded_batch, ranks, dense_count, heads, width, blocks, tasks, dst_count;
    double padding, exponent;

    union {
        kern_jagged src, jagged, srcs[MOST_SOURCES];
        kern_rows src_rows, srcs_rows[MOST_SOURCES]; /* `src` and `srcs` */
        kern_selection selections[MOST_SOURCES];     /* `src_count` of them */
    };
    kern_jagged dst;
    kern_rows dst_rows, dsts_rows[MOST_OUTPUTS]; /* `dst` and `dsts` */
    kern_column_move *moves;
    kern_zipf_options options;

    int64_t *block_sizes, *widths, *block_order; /* the last is `permutation` */

    void *lengths, *offsets, *permutation, *destinations, *positions, *dense;
    void *vectors, *out, *gradient, *vector_gradient, *value_gradient, *firsts, *picks;
    void *predictions, *labels, *draws; /* the last is `dst` */
    int64_t *needed;
    float *weights;
    double *auc;
} sparse_call;

kern_status run_call(kern_context *ctx, const sparse_call *c);

/* Fills the outputs with what they should hold. The bits of an AUC and of Zipf's draws have no definition
 * outside kern, so those come from a NULL context. */
void expect_outputs(const sparse_call *c);

/* ---- The arrays of a call that live on its device ---- */

typedef struct call_array {
    const char *name;
    void *data, *field; /* `field` is where the call keeps `data` */
    int64_t count, alignment;
    kern_dtype type;
    bool is_output, is_optional;
} call_array;

enum { MOST_ARRAYS = 3 * MOST_SOURCES + 3 };

/* Lists the call's arrays that are not NULL, and returns how many there are. */
int list_arrays(sparse_call *c, call_array arrays[MOST_ARRAYS]);

/* Changes the call that the array was listed from. */
void move_array(const call_array *array, const void *to);

/* ---- Random calls, in guarded memory. Their outputs are UNTOUCHED. ---- */

/* The sizes of a random call. For the operators on columns, `features` counts the blocks, `batch` counts the
 * rows, and a block has up to (`longest` + 1) * `dim` columns. */
typedef struct sparse_plan {
    int64_t features, batch, longest, dim;
    /* Picks the types and forms. Any LAYOUTS variants in a row give an input every form and type of bounds,
     * and LAYOUTS^2 do so for every pair of an input and an output. */
    int variant;
    /* No array is empty or left out, has values in no segment, or has spare room. A permutation names each
     * feature once, and no segment is cut. */
    bool plain;
    int64_t ranks; /* of a bucketize, or 0 to draw them */
} sparse_plan;

enum { LAYOUTS = 6 };

#define PLAN_FORMAT "operator %d, %" PRId64 " x %" PRId64 " x %" PRId64 " x %" PRId64 ", variant %d"
#define PLAN_FIELDS(op, p) (op), (p).features, (p).batch, (p).longest, (p).dim, (p).variant

sparse_plan small_sparse_plan(int variant);
sparse_call random_call(sparse_operator op, sparse_plan plan);

void *new_array(kern_dtype type, int64_t n);

/* An output with the shape and types of `like`. */
kern_jagged new_jagged(kern_jagged like, int64_t room, bool weighted);

#endif
