/* The API of Windows 10, without the parts and the macros that kern has no use for. */
#ifndef KERNI_RUNTIME_WINDOWS_WIN32_H
#define KERNI_RUNTIME_WINDOWS_WIN32_H

#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#ifndef NOMINMAX
#define NOMINMAX
#endif
#undef _WIN32_WINNT
#define _WIN32_WINNT 0x0a00 // NOLINT(bugprone-reserved-identifier)

#include <windows.h>

#endif
