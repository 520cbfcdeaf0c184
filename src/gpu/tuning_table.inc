/* How each tuned kernel is compiled and launched. The kit's `tune` command writes this file: see
 * docs/gpu-internals.md.
 * Tuned on: no card yet.
 *
 *  kernel, in_flight, lane_bytes, resident_blocks, tile, grid_blocks */
TUNING(FORWARD_F32, 4, 16, 5, 16, 256)
TUNING(FORWARD_F16, 4, 16, 4, 16, 256)
TUNING(FORWARD_Q8, 4, 4, 5, 16, 256)
TUNING(FORWARD_Q4, 4, 4, 4, 16, 256)
TUNING(FORWARD_Q2, 4, 2, 4, 16, 256)
TUNING(UPDATE_F32, 4, 64, 3, 4, 24)
TUNING(UPDATE_F16, 4, 64, 2, 4, 24)
TUNING(UPDATE_WITH_STATE, 2, 64, 2, 4, 24)
TUNING(SUM_PIECES, 4, 16, 4, 1, 8)
TUNING(MIN_MAX, 4, 16, 4, 1, 8)
TUNING(MAP, 4, 16, 4, 1, 64)
TUNING(TRANSPOSE, 4, 16, 4, 4, 64)
TUNING(JAGGED_COPY, 4, 16, 4, 2, 64)
