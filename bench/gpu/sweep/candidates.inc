/* What the kit's `tune` command tries for each row of src/gpu/tuning_table.inc, beside that row itself.
 *
 * The first three numbers of a line are a variant, which is compiled. Every variant runs with the table's tile
 * and grid_blocks. The best two then run with every tile of the row's lines and every grid_blocks of them.
 * So a line that repeats a variant only adds to those, and costs no compiling.
 *
 *  kernel, in_flight, lane_bytes, resident_blocks, tile, grid_blocks */
TUNING(FORWARD_F32, 2, 16, 6, 4, 8)
TUNING(FORWARD_F32, 4, 16, 4, 8, 256)
TUNING(FORWARD_F32, 4, 16, 6, 32, 256)
TUNING(FORWARD_F32, 5, 16, 4, 64, 256)
TUNING(FORWARD_F32, 8, 16, 3, 16, 256)

TUNING(FORWARD_F16, 2, 16, 5, 4, 8)
TUNING(FORWARD_F16, 8, 16, 3, 8, 256)
TUNING(FORWARD_F16, 4, 8, 6, 32, 256)
TUNING(FORWARD_F16, 4, 8, 5, 64, 256)
TUNING(FORWARD_F16, 8, 8, 4, 16, 256)

TUNING(FORWARD_Q8, 8, 4, 4, 4, 8)
TUNING(FORWARD_Q8, 2, 4, 6, 8, 256)
TUNING(FORWARD_Q8, 4, 4, 6, 32, 256)
TUNING(FORWARD_Q8, 4, 8, 4, 64, 256)

TUNING(FORWARD_Q4, 8, 4, 3, 4, 8)
TUNING(FORWARD_Q4, 2, 4, 5, 8, 256)
TUNING(FORWARD_Q4, 4, 4, 5, 32, 256)
TUNING(FORWARD_Q4, 4, 2, 5, 64, 256)

TUNING(FORWARD_Q2, 2, 4, 4, 4, 8)
TUNING(FORWARD_Q2, 2, 2, 5, 32, 256)
TUNING(FORWARD_Q2, 4, 1, 5, 64, 256)

TUNING(UPDATE_F32, 4, 16, 3, 1, 3)
TUNING(UPDATE_F32, 4, 128, 3, 2, 256)
TUNING(UPDATE_F32, 4, 32, 3, 8, 24)
TUNING(UPDATE_F32, 4, 64, 2, 8, 24)
TUNING(UPDATE_F32, 2, 64, 4, 8, 24)

TUNING(UPDATE_F16, 4, 16, 3, 1, 3)
TUNING(UPDATE_F16, 4, 32, 3, 2, 256)
TUNING(UPDATE_F16, 4, 64, 3, 8, 24)
TUNING(UPDATE_F16, 2, 64, 4, 8, 24)

TUNING(UPDATE_WITH_STATE, 1, 64, 3, 1, 6)
TUNING(UPDATE_WITH_STATE, 2, 16, 2, 1, 256)
TUNING(UPDATE_WITH_STATE, 4, 64, 2, 1, 24)

TUNING(SUM_PIECES, 2, 16, 6, 1, 4)
TUNING(SUM_PIECES, 8, 16, 2, 1, 32)

TUNING(MIN_MAX, 2, 16, 8, 1, 4)
TUNING(MIN_MAX, 4, 16, 8, 1, 16)
TUNING(MIN_MAX, 8, 16, 4, 1, 64)

TUNING(MAP, 1, 16, 8, 1, 8)
TUNING(MAP, 2, 16, 8, 1, 1024)
TUNING(MAP, 4, 16, 6, 1, 16)
TUNING(MAP, 8, 16, 3, 1, 64)

TUNING(TRANSPOSE, 4, 16, 6, 1, 8)
TUNING(TRANSPOSE, 8, 16, 3, 16, 1024)
TUNING(TRANSPOSE, 8, 16, 4, 8, 64)

TUNING(JAGGED_COPY, 2, 16, 6, 1, 8)
TUNING(JAGGED_COPY, 4, 16, 6, 4, 1024)
TUNING(JAGGED_COPY, 8, 16, 3, 8, 64)
