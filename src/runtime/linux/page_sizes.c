/* Choosing the size of pages. */
#include <sys/mman.h>

#include "runtime/os.h"

void kerni_os_prefer_huge_pages(void *pages, size_t bytes) { (void)madvise(pages, bytes, MADV_HUGEPAGE); }
void kerni_os_prefer_small_pages(void *pages, size_t bytes) { (void)madvise(pages, bytes, MADV_NOHUGEPAGE); }
