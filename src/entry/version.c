/* The version of the library, which may differ from that of the headers in use. */
#include "kern/core.h"

#define QUOTE(token) #token
#define DOTTED(major, minor, patch) QUOTE(major) "." QUOTE(minor) "." QUOTE(patch)

const char *kern_version(void) { return DOTTED(KERN_VERSION_MAJOR, KERN_VERSION_MINOR, KERN_VERSION_PATCH); }
