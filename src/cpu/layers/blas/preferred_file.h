/* For a language's package that links kern, and that is installed with an OpenBLAS of its own. */
#ifndef KERNI_CPU_LAYERS_BLAS_PREFERRED_FILE_H
#define KERNI_CPU_LAYERS_BLAS_PREFERRED_FILE_H

/* Has kern_gemm() try `file` before the system's OpenBLAS, unless KERN_OPENBLAS names another. It loads
 * nothing. Call it before the first kern_gemm(), with a string that is never freed. */
void kerni_openblas_prefer(const char *file);

#endif
