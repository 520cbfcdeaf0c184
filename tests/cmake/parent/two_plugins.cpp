// Two shared libraries that each embed kern must keep their own error messages.
#include <cstdio>
#include <cstring>

#include "plugin.h"

static bool expect(bool holds, const char *what)
{
    if (!holds)
        std::printf("Expected that %s. The messages are '%s' and '%s'.\n", what, first.last_error(),
                    second.last_error());
    return holds;
}

int main()
{
    first.transpose_elements_of(17);
    bool passed = expect(*second.last_error() == '\0', "the second library has no message yet");
    second.transpose_elements_of(23);
    passed &= expect(std::strstr(first.last_error(), "17"), "the first library keeps its message");
    passed &= expect(std::strstr(second.last_error(), "23"), "the second library has its own message");
    return passed ? 0 : 1;
}
