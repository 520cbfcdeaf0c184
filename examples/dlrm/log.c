#include "log.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../common/common.h"

#define DIGITS "0123456789"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum { CRITEO_NUMBERS = 13, CRITEO_FIELDS = 40 };

typedef struct reader {
    click_log log;
    int64_t line;
    char separator, decimal_mark;
    int64_t mark_line;    /* the first line that has a decimal mark */
    bool is_mark_certain; /* false while every comma so far could set off thousands */
    char *fields[LOG_MAX_COLUMNS];
    int64_t field_count;
    bool padded; /* the first line ends with a spare separator, so every line must */
} reader;

__attribute__((noreturn, format(printf, 2, 3))) static void refuse(const reader *r, const char *format, ...)
{
    char why[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why, sizeof why, format, arguments);
    va_end(arguments);
    die("%s, line %" PRId64 ": %s", r->log.path, r->line, why);
}

/* ---- Lines into fields ---- */

static char *trimmed(char *text)
{
    for (size_t n = strlen(text); n > 0 && isspace((unsigned char)text[n - 1]); n--)
        text[n - 1] = '\0';
    return text + strspn(text, " ");
}

/* Cuts the first field off `*rest`, which becomes NULL after the last. Within quotes, "" is a quote. */
static char *cut_field(const reader *r, char **rest)
{
    char *field = *rest + strspn(*rest, " "), *from = field, *to = field;
    bool quoted = *from == '"';
    for (from += quoted; *from && (quoted || *from != r->separator); from++) {
        if (!quoted || *from != '"')
            *to++ = *from;
        else if (from[1] == '"')
            *to++ = *from++;
        else
            quoted = false;
    }
    if (quoted)
        refuse(r, "a quote is not closed");
    *rest = *from ? from + 1 : NULL;
    *to = '\0';
    return trimmed(field);
}

static void split(reader *r, char *line)
{
    if (!r->separator) { /* a log starts with a label or a column's name, and neither holds a separator */
        const char *first = strpbrk(line, "\t,;");
        r->separator = *(first ? first : ",");
    }
    for (r->field_count = 0; line; r->field_count++) {
        if (r->field_count == LOG_MAX_COLUMNS)
            refuse(r, "it has over %d fields", LOG_MAX_COLUMNS);
        r->fields[r->field_count] = cut_field(r, &line);
    }
}

/* ---- Columns ---- */

static const log_column *find_column(const click_log *log, const char *name)
{
    for (int64_t i = 0; i < log->column_count; i++)
        if (strcmp(log->columns[i].name, name) == 0)
            return &log->columns[i];
    return NULL;
}

const log_column *log_column_named(const click_log *log, const char *name)
{
    const log_column *column = find_column(log, name);
    if (!column)
        die("%s has no column %s", log->path, name);
    return column;
}

static void add_column(reader *r, const char *name)
{
    log_column column = {.name = "label"};
    const char kind = (char)toupper((unsigned char)*name);
    const size_t digits = *name ? strspn(name + 1, DIGITS) : 0;
    if ((kind == 'I' || kind == 'C') && digits > 0 && digits < sizeof column.name - 1 && !name[1 + digits])
        snprintf(column.name, sizeof column.name, "%c%s", kind, name + 1);
    else if (strcasecmp(name, "label") != 0)
        refuse(r, "'%.40s' cannot name a column: use label, I1, I2... for numbers, and C1, C2... for tokens",
               name);
    if (find_column(&r->log, column.name))
        refuse(r, "two columns are named %s", column.name);
    column.starts = kind == 'C' ? allocated(calloc(2, sizeof *column.starts)) : NULL;
    r->log.columns[r->log.column_count++] = column;
}

/* Takes the columns from the first line, and returns whether that is a header. */
static bool add_columns(reader *r)
{
    bool is_header = false, has_tokens = false;
    for (int64_t i = 0; i < r->field_count; i++)
        is_header |= strcasecmp(r->fields[i], "label") == 0;
    r->padded = !*r->fields[r->field_count - 1] && (is_header || r->field_count > CRITEO_FIELDS);
    const int64_t count = r->field_count - r->padded;
    if (!is_header && count != CRITEO_FIELDS)
        refuse(r, "expected a header such as 'label,I1,C1,C2', or Criteo's 40 fields, with tabs, commas or "
                  "semicolons between");

    r->log.columns = allocated(calloc((size_t)r->field_count, sizeof *r->log.columns));
    for (int i = 0; i < count; i++) {
        char criteo[16];
        snprintf(criteo, sizeof criteo, i <= CRITEO_NUMBERS ? "I%d" : "C%d",
                 i <= CRITEO_NUMBERS ? i : i - CRITEO_NUMBERS);
        add_column(r, is_header ? r->fields[i] : i == 0 ? "label" : criteo);
        has_tokens |= r->log.columns[i].starts != NULL;
    }
    if (!has_tokens)
        refuse(r, "there is no column of tokens, such as C1");
    return is_header;
}

/* ---- Rows ---- */

/* Makes room for element `index` of an array that holds `index` elements. The array doubles at each power
 * of 2. */
static void *with_room(void *array, int64_t index, size_t size)
{
    return index & (index - 1) ? array : allocated(realloc(array, (size_t)(index ? 2 * index : 1) * size));
}

/* Whether the number is like 12,345. */
static bool may_be_thousands(const char *number)
{
    number += *number == '-' || *number == '+';
    const size_t whole = strspn(number, DIGITS);
    return whole >= 1 && whole <= 3 && *number != '0' && number[whole] == ',' &&
           strspn(number + whole + 1, DIGITS) == 3 && !number[whole + 4];
}

static void check_decimal_mark(reader *r, const char *number, char mark)
{
    if (!r->decimal_mark) {
        r->decimal_mark = mark;
        r->mark_line = r->line;
    }
    if (mark != r->decimal_mark)
        refuse(r,
               "'%.40s' has another decimal mark than line %" PRId64 "; use one mark, and none for thousands",
               number, r->mark_line);
    r->is_mark_certain = r->is_mark_certain || !may_be_thousands(number);
}

static void add_number(reader *r, log_column *column, char *text)
{
    const bool is_label = column->name[0] == 'l';
    char *end, *at_mark = text + strcspn(text, ".,");
    const char mark = *at_mark;
    if (mark)
        *at_mark = '.';
    const double x = strtod(text, &end); /* 0 if the text is empty */
    *at_mark = mark;
    if (is_label && (!*text || *end || (x != 0 && x != 1)))
        refuse(r, "the label must be 0 or 1, not '%.40s'", text);
    if (*end || !(fabs(x) <= FLT_MAX))
        refuse(r, "%s must be empty or a finite number such as -1.5, not '%.40s'", column->name, text);
    if (mark)
        check_decimal_mark(r, text, mark);
    column->numbers = with_room(column->numbers, r->log.rows, sizeof *column->numbers);
    column->numbers[r->log.rows] = (float)x;
}

/* 64-bit FNV-1a, which is part of the model file's format. */
static uint64_t hash_of(const char *token)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (; *token; token++)
        hash = (hash ^ (unsigned char)*token) * 0x100000001b3;
    return hash;
}

/* Adds a field's tokens to the column, and returns their number. */
static int64_t add_tokens(log_column *column, int64_t row, char *text)
{
    int64_t end = column->starts[row];
    while (text) {
        const char *token = trimmed(strsep(&text, "|"));
        if (*token) {
            column->tokens = with_room(column->tokens, end, sizeof *column->tokens);
            column->tokens[end++] = hash_of(token);
        }
    }
    column->starts = with_room(column->starts, row + 1, sizeof *column->starts);
    column->starts[row + 1] = end;
    return end - column->starts[row];
}

static void add_row(reader *r)
{
    click_log *log = &r->log;
    const int64_t expected = log->column_count + r->padded;
    if (r->field_count != expected)
        refuse(r, "expected %" PRId64 " fields, but found %" PRId64, expected, r->field_count);
    if (r->padded && *r->fields[expected - 1])
        refuse(r, "'%.40s' is past the last column", r->fields[expected - 1]);
    int64_t tokens = 0;
    for (int64_t i = 0; i < log->column_count; i++) {
        if (log->columns[i].starts)
            tokens += add_tokens(&log->columns[i], log->rows, r->fields[i]);
        else
            add_number(r, &log->columns[i], r->fields[i]);
    }
    log->max_tokens = tokens > log->max_tokens ? tokens : log->max_tokens;
    log->rows++;
}

static void add_line(reader *r, char *line)
{
    if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        line += strlen(BYTE_ORDER_MARK);
    if (!line[strspn(line, " ,;\t\n")])
        return;
    split(r, line);
    if (r->log.columns || !add_columns(r))
        add_row(r);
}

/* Adds the lines of a text that ends at its first LF. There may be several, since a lone CR ends a line too.
 */
static void add_lines(reader *r, char *text, size_t length)
{
    if (strlen(text) < length)
        refuse(r, "it holds a NUL byte; a log is plain text in UTF-8, not UTF-16 or compressed");
    do {
        add_line(r, strsep(&text, "\r"));
        r->line++;
    } while (text && *text != '\n');
}

click_log log_read(const char *path)
{
    FILE *file = fopen(path, "r");
    reader r = {.log.path = path, .line = 1};
    char *line = NULL;
    size_t room = 0;
    for (ssize_t length; file && (length = getline(&line, &room, file)) >= 0;)
        add_lines(&r, line, (size_t)length);
    if (!file || !feof(file))
        die("cannot read %s: %s", path, strerror(errno));
    if (r.log.rows == 0)
        die("%s has no rows", path);
    r.line = r.mark_line;
    if (r.decimal_mark && !r.is_mark_certain)
        refuse(&r,
               "its comma may mark decimals or thousands, as may all the others; use a point for decimals, "
               "and nothing for thousands");
    free(line);
    fclose(file);
    return r.log;
}

void log_free(click_log *log)
{
    for (log_column *column = log->columns; column < log->columns + log->column_count; column++) {
        free(column->numbers);
        free(column->tokens);
        free(column->starts);
    }
    free(log->columns);
}
