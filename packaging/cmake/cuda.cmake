# Adds the CUDA back end to both libraries, and sets cuda_libraries to what its users link.
#
# nvcc is run as make runs it, and not through CMake's CUDA language. So a parent's CUDA flags, such as
# --use_fast_math, never reach kern, and a parent need not enable CUDA or C++ in order to link it.
if(NOT system STREQUAL "linux")
  message(FATAL_ERROR "kern's CUDA back end builds only on Linux. Set KERN_CUDA=OFF.")
endif()

get_filename_component(parents_nvcc_folder "${CMAKE_CUDA_COMPILER}" DIRECTORY)
find_program(KERN_NVCC nvcc HINTS ${parents_nvcc_folder} ${CUDAToolkit_ROOT} PATHS /usr/local/cuda PATH_SUFFIXES bin
  DOC "The CUDA compiler for kern")
execute_process(COMMAND "${KERN_NVCC}" --list-gpu-code
  OUTPUT_VARIABLE known_arches RESULT_VARIABLE nvcc_status ERROR_QUIET)
if(NOT nvcc_status EQUAL 0)
  message(FATAL_ERROR "KERN_CUDA needs nvcc: put it on the PATH, or name it with -DKERN_NVCC=/path/to/nvcc.")
endif()
separate_arguments(known_arches UNIX_COMMAND "${known_arches}")

file(REAL_PATH "${KERN_NVCC}" toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
if(EXISTS "${toolkit}/lib64")
  set(cuda_libraries "-L${toolkit}/lib64" ${conf_CUDA_RUNTIME_LIBS})
else()
  set(cuda_libraries "-L${toolkit}/lib" ${conf_CUDA_RUNTIME_LIBS})
endif()

# ---- The architectures: machine code for each, and PTX of the last for later ones ----

set(KERN_CUDA_ARCH "" CACHE STRING "The GPU architectures, such as `sm_80 sm_90`; empty for all that kern supports")
string(REPLACE " " ";" arches "${KERN_CUDA_ARCH}")
if(NOT arches)
  foreach(arch IN LISTS conf_CUDA_DEFAULT_ARCH)
    if(arch IN_LIST known_arches)
      list(APPEND arches ${arch})
    endif()
  endforeach()
endif()
set(nvcc_targets "")
foreach(arch ${arches})
  if(NOT arch IN_LIST known_arches)
    list(JOIN known_arches " " known_arches)
    message(FATAL_ERROR "KERN_CUDA_ARCH has ${arch}, and this nvcc knows only ${known_arches}.")
  endif()
  string(REPLACE sm_ compute_ ptx ${arch})
  list(APPEND nvcc_targets -gencode arch=${ptx},code=${arch})
endforeach()
list(APPEND nvcc_targets -gencode arch=${ptx},code=${ptx})
if(CMAKE_CUDA_HOST_COMPILER)
  list(APPEND nvcc_targets -ccbin "${CMAKE_CUDA_HOST_COMPILER}")
endif()

# ---- The objects ----

# Compiles the source into the folder, with any further arguments as flags, and appends the object to the list.
function(kern_compile_cuda list folder source)
  set(object "${PROJECT_BINARY_DIR}/${folder}/${source}.o")
  cmake_path(GET object PARENT_PATH object_folder)
  add_custom_command(OUTPUT "${object}"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${object_folder}"
    COMMAND ${CMAKE_CUDA_COMPILER_LAUNCHER} "${KERN_NVCC}" ${conf_CUDA_FLAGS} ${nvcc_targets} ${ARGN}
      "-I${PROJECT_SOURCE_DIR}/include" "-I${PROJECT_SOURCE_DIR}/src" -MMD -MF "${object}.d"
      -c "${PROJECT_SOURCE_DIR}/${source}" -o "${object}"
    DEPENDS "${PROJECT_SOURCE_DIR}/${source}" DEPFILE "${object}.d" COMMENT "Building CUDA object ${folder}/${source}.o"
    VERBATIM)
  set(${list} ${${list}} "${object}" PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/src/gpu/*.cu")
set(common_objects "")
set(static_objects "")
set(shared_objects "")
foreach(source IN LISTS cuda_sources)
  if(source IN_LIST conf_GPU_PUBLIC_SOURCES)
    kern_compile_cuda(static_objects cuda-static ${source})
    kern_compile_cuda(shared_objects cuda-shared ${source} -DKERNI_EXPORTING)
  else()
    kern_compile_cuda(common_objects cuda ${source})
  endif()
endforeach()

# This target owns the objects that both libraries take, which they would otherwise compile at the same time.
add_custom_target(kern_cuda_objects DEPENDS ${common_objects})
foreach(kind static shared)
  add_dependencies(kern_${kind} kern_cuda_objects)
  target_sources(kern_${kind} PRIVATE ${common_objects} ${${kind}_objects})
endforeach()
target_link_libraries(kern_shared PRIVATE ${cuda_libraries})
# CMake may move kern_static behind the runtime that it needs, if a program also links it through another library.
# The archive's path keeps its place.
target_link_libraries(kern_cuda INTERFACE "$<BUILD_INTERFACE:$<TARGET_FILE:kern_static>>" ${cuda_libraries})
