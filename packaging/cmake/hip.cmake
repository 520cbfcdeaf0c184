# Sets gpu_compiler to the command of hipcc, gpu_flags to its flags, and gpu_libraries to the HIP runtime.
find_program(KERN_HIPCC hipcc PATHS /opt/rocm/bin DOC "The HIP compiler for kern")
if(NOT EXISTS "${KERN_HIPCC}")
  message(FATAL_ERROR "KERN_HIP needs hipcc: put it on the PATH, or name it with -DKERN_HIPCC=/path/to/hipcc.")
endif()

file(REAL_PATH "${KERN_HIPCC}" toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
set(gpu_libraries ${conf_HIP_RUNTIME_LIBS})
if(NOT toolkit STREQUAL "/usr") # where Debian puts HIP, and the linker looks by itself
  list(PREPEND gpu_libraries "-L${toolkit}/lib" "-Wl,-rpath,${toolkit}/lib")
endif()

set(KERN_HIP_ARCH "" CACHE STRING "The GPU architectures, such as `gfx90a gfx1030`; empty for kern's default")
string(REPLACE " " ";" arches "${KERN_HIP_ARCH}")
if(NOT arches)
  set(arches ${conf_HIP_DEFAULT_ARCH})
endif()
list(TRANSFORM arches PREPEND --offload-arch=)

# Without HIP_PLATFORM, hipcc may hand its work to an nvcc that it finds.
set(gpu_compiler "${CMAKE_COMMAND}" -E env HIP_PLATFORM=amd ${CMAKE_HIP_COMPILER_LAUNCHER} "${KERN_HIPCC}")
set(gpu_flags ${conf_HIP_FLAGS} ${arches} -x hip)
