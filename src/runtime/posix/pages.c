/* Allocating memory. */
#include <stdlib.h>
#include <sys/mman.h>

#include "runtime/os.h"

void *kerni_os_allocate(size_t bytes, size_t alignment) { return aligned_alloc(alignment, bytes); }
void kerni_os_free(void *memory) { free(memory); }

void *kerni_os_map_pages(size_t bytes)
{
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

void kerni_os_unmap_pages(void *pages, size_t bytes) { munmap(pages, bytes); }
