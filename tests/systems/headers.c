/* The public headers must compile beside the system's, before them or after, as C and as C++. */
#ifdef KERN_FIRST
#include "kern/kern.h"
#endif

#if defined(_WIN32) && __STDC_HOSTED__
#include <windows.h>
#elif defined(__APPLE__)
#include <mach/mach.h>
#include <sys/sysctl.h>
#endif

#include "kern/kern.h"

#ifdef __APPLE__
/* The name that Mach also has keeps Mach's value, and no other status has that value. */
typedef char name_has_one_value[KERN_INVALID_ARGUMENT == 4 && KERN_OUT_OF_MEMORY != 4 ? 1 : -1];
#endif

int main(void)
{
    const kern_status expected = KERN_INVALID_ARGUMENT;
    return kern_alloc(NULL, -1, NULL) != expected || !*kern_last_error();
}
