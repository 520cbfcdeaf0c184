# Builds program.cpp against each target of an installed kern.
cmake_minimum_required(VERSION 3.16)
project(uses_kern CXX)

find_package(kern 1.0 QUIET)
if(kern_FOUND)
  message(FATAL_ERROR "kern ${kern_VERSION} passes for another major version")
endif()
find_package(kern 2.0 REQUIRED)

foreach(library kern cuda hip shared)
  add_executable(with_${library} program.cpp)
  target_compile_options(with_${library} PRIVATE -std=c++11 -Wall -Wextra -pedantic -Werror)
  target_link_libraries(with_${library} PRIVATE kern::${library})
endforeach()
target_link_options(with_cuda PRIVATE -u kern_cuda_context_create)
target_link_options(with_hip PRIVATE -u kern_hip_context_create)
