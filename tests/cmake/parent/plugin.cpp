// A shared library that embeds kern. PLUGIN is its name.
#include "plugin.h"

#include <kern/kern.h>

#ifndef PLUGIN
#define PLUGIN first
#endif

static void transpose_elements_of(unsigned bytes)
{
    const char source[64] = {};
    char destination[64];
    kern_transpose(nullptr, bytes, 1, 1, source, 0, destination, 0);
}

const plugin PLUGIN = {transpose_elements_of, kern_last_error};
