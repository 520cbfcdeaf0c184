# Adds the back end for CUDA or HIP to both libraries, and sets gpu_libraries to what its users link.
#
# The compiler is run as make runs it, and not through CMake's languages. So a parent's flags for the GPU, such as
# --use_fast_math, never reach kern, and a parent need not enable CUDA, HIP or C++ in order to link it.
if(NOT system STREQUAL "linux")
  message(FATAL_ERROR "kern's GPU back end builds only on Linux. Set KERN_CUDA and KERN_HIP to OFF.")
elseif(KERN_CUDA AND KERN_HIP)
  message(FATAL_ERROR "A build of kern has one GPU vendor. Set either KERN_CUDA or KERN_HIP.")
elseif(KERN_CUDA)
  include("${CMAKE_CURRENT_LIST_DIR}/cuda.cmake")
else()
  include("${CMAKE_CURRENT_LIST_DIR}/hip.cmake")
endif()

# Compiles the source into the folder, with any further arguments as flags, and appends the object to the list.
function(kern_compile_gpu list folder source)
  set(object "${PROJECT_BINARY_DIR}/${folder}/${source}.o")
  cmake_path(GET object PARENT_PATH object_folder)
  add_custom_command(OUTPUT "${object}"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${object_folder}"
    COMMAND ${gpu_compiler} ${gpu_flags} ${ARGN}
      "-I${PROJECT_SOURCE_DIR}/include" "-I${PROJECT_SOURCE_DIR}/src" -MMD -MF "${object}.d"
      -c "${PROJECT_SOURCE_DIR}/${source}" -o "${object}"
    DEPENDS "${PROJECT_SOURCE_DIR}/${source}" DEPFILE "${object}.d" COMMENT "Building GPU object ${folder}/${source}.o"
    VERBATIM)
  set(${list} ${${list}} "${object}" PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE gpu_sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/src/gpu/*.cu")
set(common_objects "")
set(static_objects "")
set(shared_objects "")
foreach(source IN LISTS gpu_sources)
  if(source IN_LIST conf_GPU_PUBLIC_SOURCES)
    kern_compile_gpu(static_objects gpu-static ${source})
    kern_compile_gpu(shared_objects gpu-shared ${source} -DKERNI_EXPORTING)
  else()
    kern_compile_gpu(common_objects gpu ${source})
  endif()
endforeach()

# This target owns the objects that both libraries take, which they would otherwise compile at the same time.
add_custom_target(kern_gpu_objects DEPENDS ${common_objects})
foreach(kind static shared)
  add_dependencies(kern_${kind} kern_gpu_objects)
  target_sources(kern_${kind} PRIVATE ${common_objects} ${${kind}_objects})
endforeach()
target_link_libraries(kern_shared PRIVATE ${gpu_libraries})
# CMake may move kern_static behind the runtime that it needs, if a program also links it through another library.
# The archive's path keeps its place.
target_link_libraries(kern_gpu INTERFACE "$<BUILD_INTERFACE:$<TARGET_FILE:kern_static>>" ${gpu_libraries})
