// What each of two shared libraries exports. Both hold a copy of kern.
#ifndef TESTS_CMAKE_PARENT_PLUGIN_H
#define TESTS_CMAKE_PARENT_PLUGIN_H

struct plugin {
    void (*transpose_elements_of)(unsigned bytes);
    const char *(*last_error)();
};

extern const plugin first, second;

#endif
