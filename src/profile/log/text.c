/* Text is gathered in a buffer, so that the host's writer is called once for many pieces. */
#include "profile/log/text.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "runtime/status.h"

enum { LONGEST_PIECE = 1024 };

static void flush(kerni_text *text)
{
    if (text->status == KERN_OK && text->used > 0)
        text->status = text->write(text->sink, text->buffer, text->used);
    text->used = 0;
}

void kerni_print(kerni_text *text, const char *format, ...)
{
    if (text->used > sizeof text->buffer - LONGEST_PIECE)
        flush(text);
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(text->buffer + text->used, LONGEST_PIECE, format, arguments);
    va_end(arguments);
    text->used += (size_t)kerni_max(0, kerni_min(length, LONGEST_PIECE - 1));
}

void kerni_print_string(kerni_text *text, const char *string, size_t length)
{
    kerni_print(text, "\"");
    for (const unsigned char *c = (const unsigned char *)string; length--; c++)
        kerni_print(text, *c < ' ' || *c > '~' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
    kerni_print(text, "\"");
}

kern_status kerni_finish_text(kerni_text *text)
{
    flush(text);
    return text->status == KERN_OK
               ? KERN_OK
               : KERNI_FAIL(text->status, "write failed with status %d", (int)text->status);
}

kerni_word kerni_real_word(double x, int digits)
{
    kerni_word word = {"null"};
    if (!isfinite(x))
        return word;
    (void)snprintf(word.letters, sizeof word.letters, "%.*g", digits, x);
    char *mark = word.letters + strspn(word.letters, "+-0123456789e");
    if (*mark) { /* the locale's decimal mark, which may be several bytes */
        const char *fraction = mark + strcspn(mark, "0123456789");
        *mark = '.';
        memmove(mark + 1, fraction, strlen(fraction) + 1);
    }
    return word;
}

kerni_word kerni_device_word(int32_t device)
{
    kerni_word word = {"cpu"};
    if (device != KERNI_CPU)
        (void)snprintf(word.letters, sizeof word.letters, "cuda:%d", device);
    return word;
}
