/* Allocating memory. Windows lacks aligned_alloc(), since its free() cannot take an aligned block. */
#include <malloc.h>

#include "runtime/os.h"
#include "runtime/windows/win32.h"

void *kerni_os_allocate(size_t bytes, size_t alignment) { return _aligned_malloc(bytes, alignment); }
void kerni_os_free(void *memory) { _aligned_free(memory); }

void *kerni_os_map_pages(size_t bytes)
{
    return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void kerni_os_unmap_pages(void *pages, size_t bytes)
{
    (void)bytes;
    VirtualFree(pages, 0, MEM_RELEASE);
}
