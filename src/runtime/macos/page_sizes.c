/* macOS has no transparent huge pages, so there is no size of page to choose or to report. */
#include "runtime/os.h"

void kerni_os_prefer_huge_pages(void *pages, size_t bytes) { (void)pages, (void)bytes; }
void kerni_os_prefer_small_pages(void *pages, size_t bytes) { (void)pages, (void)bytes; }

bool kerni_os_list_mappings(kerni_mappings *mappings)
{
    *mappings = (kerni_mappings){0};
    return true;
}
