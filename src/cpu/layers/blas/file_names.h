/* The files that may hold OpenBLAS, in the order in which they are tried. */
#ifndef KERNI_CPU_LAYERS_BLAS_FILE_NAMES_H
#define KERNI_CPU_LAYERS_BLAS_FILE_NAMES_H

#if defined(_WIN32)
#define KERNI_OPENBLAS_FILES "libopenblas.dll", "openblas.dll"
#elif defined(__APPLE__)
/* macOS would seek a bare name in the current folder too. The last three are Homebrew's and MacPorts'. */
#define KERNI_OPENBLAS_FILES                                                                                 \
    "@rpath/libopenblas.0.dylib", "/opt/homebrew/opt/openblas/lib/libopenblas.0.dylib",                      \
        "/usr/local/opt/openblas/lib/libopenblas.0.dylib", "/opt/local/lib/libopenblas.dylib"
#else
#define KERNI_OPENBLAS_FILES "libopenblas.so.0", "libopenblasp.so.0", "libopenblaso.so.0", "libopenblas.so"
#endif

#endif
