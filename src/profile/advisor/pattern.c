/* The helpers that patterns share for their keys and their texts. */
#include <stdarg.h>
#include <stdio.h>

#include "profile/advisor/report.h"

void kerni_say(char sentence[KERNI_SENTENCE], const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(sentence, KERNI_SENTENCE, format, arguments);
    va_end(arguments);
}

void kerni_note(kern_report *report, const char *line)
{
    const size_t used = strlen(report->notes);
    if (!strstr(report->notes, line))
        (void)snprintf(report->notes + used, sizeof report->notes - used, "%s\n", line);
}

kerni_word kerni_bytes_word(int64_t bytes)
{
    static const char units[][4] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; amount >= 999.5 && unit + 1 < KERNI_COUNT(units); unit++)
        amount /= 1024;
    kerni_word word;
    (void)snprintf(word.letters, sizeof word.letters, "%.20s %.3s", kerni_real_word(amount, 3).letters,
                   units[unit]);
    return word;
}

uint64_t kerni_hash(const int64_t *numbers, int count)
{
    uint64_t hash = 0;
    for (int i = 0; i < count; i++)
        hash = kerni_random(hash, (uint64_t)numbers[i]);
    return hash;
}
