/* What a report holds. */
#ifndef KERNI_PROFILE_ADVISOR_REPORT_H
#define KERNI_PROFILE_ADVISOR_REPORT_H

#include "profile/advisor/pages.h"
#include "profile/advisor/pattern.h"

struct kern_report {
    kern_log *log;            /* kept alive, since findings point to its records */
    const kerni_call **calls; /* lists of kerni_calls, one after another */
    double seconds_per_tick;
    kerni_finding *findings;
    kern_report_info info; /* except for the notes, which are below */
    char notes[1024];
    kerni_page_map pages;
};

/* Restores the order that kern_report_describe_finding() promises. */
void kerni_sort_findings(kern_report *report);

#endif
