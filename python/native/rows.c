/* Packed rows, which Python holds as matrices of uint8. */
#include "binding.h"

static const char *const PACKED_FORMATS[] = {
    "q8", "q4", "q2", "tbe_q8", "tbe_q4", "tbe_q2", "hfp8_e4m3", "hfp8_e5m2", "q8_f16", "tbe_fp8", NULL};

static kern_row_format read_packed_format(call *c, PyObject *object)
{
    return (kern_row_format)(KERN_ROW_Q8 + read_choice(c, object, "format", PACKED_FORMATS));
}

/* FBGEMM pads TBE rows to an alignment. Their header, if any, comes first, so padding cannot displace it. */
static bool is_usually_padded(kern_row_format format)
{
    return format == KERN_ROW_TBE_Q8 || format == KERN_ROW_TBE_Q4 || format == KERN_ROW_TBE_Q2 ||
           format == KERN_ROW_TBE_FP8;
}

/* The most columns that fit in `bytes`, or 0, by binary search. No format has more than 4 columns to a
 * byte. */
static int64_t widest_row(kern_row_format format, int64_t bytes)
{
    int64_t dim = 0;
    for (int64_t increment = INT64_C(4) << (63 - __builtin_clzll((uint64_t)bytes | 1)); increment > 0;
         increment /= 2)
        dim += kern_row_bytes(format, dim + increment) <= bytes ? increment : 0;
    return dim;
}

kern_rows read_rows(call *c, PyObject *const *args, int flags)
{
    const array *matrix = read_matrix(c, args[0], "rows", flags);
    const int64_t width = matrix->shape[1];
    if (args[1] == Py_None) {
        REQUIRE(c, matrix->type != KERN_U8, "rows are uint8, so they need their format");
        REQUIRE(c, args[2] == Py_None || read_i64(c, args[2], "dim") == width,
                "dim must be the %" PRId64 " columns of rows", width);
        return float_rows(c, matrix);
    }
    kern_rows rows = {.format = read_packed_format(c, args[1]),
                      .data = matrix->data,
                      .count = matrix->shape[0],
                      .stride_bytes = matrix->stride_bytes ? matrix->stride_bytes : width};
    if (matrix->type != KERN_U8)
        fail(c, PyExc_TypeError, "rows that have a format must be uint8, not %s", DTYPE_NAMES[matrix->type]);
    const bool may_be_padded = is_usually_padded(rows.format);
    REQUIRE(c, args[2] != Py_None || !may_be_padded, "%s rows are usually padded, so they need their dim",
            PACKED_FORMATS[rows.format - KERN_ROW_Q8]);
    rows.dim = args[2] == Py_None ? widest_row(rows.format, width) : read_i64(c, args[2], "dim");
    const int64_t bytes = kern_row_bytes(rows.format, rows.dim);
    const bool has_room = bytes > 0 && bytes <= width;
    REQUIRE(c, has_room && (bytes == width || may_be_padded),
            "rows of %" PRId64 " bytes do not have a dim of %" PRId64 " in this format%s", width, rows.dim,
            has_room ? ": if they are padded, slice off what follows row_bytes()" : "");
    return rows;
}

static PyObject *row_bytes(call *c, PyObject *const *args)
{
    const int64_t dim = read_i64(c, args[1], "dim"),
                  bytes = kern_row_bytes(read_packed_format(c, args[0]), dim);
    REQUIRE(c, bytes > 0, "dim must be in [1, 2^56], not %" PRId64, dim);
    return BUILD(c, "L", (long long)bytes);
}

static PyObject *convert_to_packed(call *c, const kern_rows *src, kern_row_format format,
                                   const kern_rows_options *options, PyObject *out)
{
    const array *packed = output_rows(c, out, KERN_U8, src->count, kern_row_bytes(format, src->dim));
    const kern_rows dst = {.format = format,
                           .data = packed->data,
                           .count = src->count,
                           .dim = src->dim,
                           .stride_bytes = packed->stride_bytes};
    RUN(c, kern_rows_convert(c->ctx, src, &dst, options));
    return result(c, packed);
}

static PyObject *pack_rows(call *c, PyObject *const *args)
{
    const kern_rows src = float_rows(c, read_matrix(c, args[0], "rows", 0));
    const kern_row_format format = read_packed_format(c, args[1]);
    kern_rows_options options = {.size = sizeof options};
    options.range = (kern_row_range)read_choice(c, args[2], "range", CHOICES("min_max", "least_squares"));
    REQUIRE(c, src.dim > 0, "rows must have at least one column");
    return convert_to_packed(c, &src, format, &options, args[3]);
}

static PyObject *repack_rows(call *c, PyObject *const *args)
{
    REQUIRE(c, args[1] != Py_None, "format must name the packed format of rows");
    const kern_rows src = read_rows(c, args, 0);
    return convert_to_packed(c, &src, read_packed_format(c, args[3]), NULL, args[4]);
}

static PyObject *unpack_rows(call *c, PyObject *const *args)
{
    const kern_rows src = read_rows(c, args, 0);
    const array *unpacked = output_rows(c, args[4], read_dtype(c, args[3]), src.count, src.dim);
    const kern_rows dst = float_rows(c, unpacked);
    RUN(c, kern_rows_convert(c->ctx, &src, &dst, NULL));
    return result(c, unpacked);
}

const binding rows_bindings[] = {
    BINDING(row_bytes, 2), BINDING(pack_rows, 4), BINDING(repack_rows, 5), BINDING(unpack_rows, 5), {0}};
