/* Click logs, read whole into memory. docs/examples.md describes their text. */
#ifndef DLRM_LOG_H
#define DLRM_LOG_H

#include <stdint.h>

enum { LOG_NAME_BYTES = 12, LOG_MAX_COLUMNS = 4096 };

typedef struct log_column {
    char name[LOG_NAME_BYTES]; /* label, I1, I2... for numbers, or C1, C2... for tokens */
    float *numbers;            /* of a label or number column: one for each row */
    uint64_t *tokens;          /* of a token column: the hashes of all its tokens */
    int64_t *starts;           /* row r has tokens [starts[r], starts[r + 1]); NULL in other columns */
} log_column;

typedef struct click_log {
    const char *path;
    int64_t rows, column_count;
    log_column *columns;
    int64_t max_tokens; /* in one row */
} click_log;

/* Ends the program unless the log has at least one row, a label, and a column of tokens. */
click_log log_read(const char *path);
void log_free(click_log *log);

/* Ends the program if there is no such column. */
const log_column *log_column_named(const click_log *log, const char *name);

/* The number of rows for training. The rows after them are held out. */
static inline int64_t log_split(const click_log *log) { return log->rows * 9 / 10; }

#endif
