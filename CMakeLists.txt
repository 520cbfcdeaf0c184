# Builds the library alone, as kern::kern, kern::cuda, kern::hip and kern::shared. docs/linking.md describes its use.
# The flags and the tiers are in packaging/build.conf, which the Makefile reads too.
cmake_minimum_required(VERSION 3.21...3.31)
if(TARGET kern::kern) # another part of the parent project already has kern
  return()
endif()
project(kern LANGUAGES C) # a VERSION here would become that of a parent that has none

option(KERN_BLAS "Let kern_gemm() load OpenBLAS, cuBLAS or rocBLAS at run time" ON)
option(KERN_CUDA "Build the CUDA back end" OFF)
option(KERN_HIP "Build the back end for AMD GPUs" OFF)
option(KERN_INSTALL "Install kern's headers and libraries" ${PROJECT_IS_TOP_LEVEL})
set(KERN_C_FLAGS "" CACHE STRING "Flags that follow kern's optimization level, such as -O0 -g or -march=native")

include(packaging/cmake/settings.cmake)  # conf_NAME for each NAME in build.conf, and version
include(packaging/cmake/platform.cmake)  # system and architecture
include(packaging/cmake/flags.cmake)     # kern_compile()
include(packaging/cmake/simde.cmake)     # simde_folder

# ---- Sources ----

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" src/*.c)
set(kernels ${sources})
list(FILTER kernels INCLUDE REGEX "^src/cpu/.*_kernel\\.c$")
set(other_systems ${sources})
list(JOIN conf_RUNTIME_${system} "|" runtime_folders)
list(FILTER other_systems INCLUDE REGEX "^src/runtime/.*/")
list(FILTER other_systems EXCLUDE REGEX "^src/runtime/(${runtime_folders})/")
list(REMOVE_ITEM sources ${kernels} ${other_systems})
if(KERN_CUDA OR KERN_HIP)
  list(REMOVE_ITEM sources src/gpu/no_gpu.c)
endif()

# ---- The libraries ----

# The kernels define no public name, so both libraries take the same objects.
foreach(tier scalar ${conf_TIERS_${architecture}})
  add_library(kern_${tier} OBJECT EXCLUDE_FROM_ALL ${kernels})
  kern_compile(kern_${tier} -DKERNI_TIER_${tier} ${conf_ISA_${tier}})
  target_include_directories(kern_${tier} SYSTEM PRIVATE "${simde_folder}")
  list(APPEND sources $<TARGET_OBJECTS:kern_${tier}>)
endforeach()

set(system_libraries ${conf_LIBS_${system}})
if(KERN_BLAS)
  list(APPEND system_libraries ${CMAKE_DL_LIBS})
endif()

add_library(kern_static STATIC ${sources})
kern_compile(kern_static)
target_link_libraries(kern_static PRIVATE ${system_libraries})

add_library(kern_shared SHARED ${sources})
kern_compile(kern_shared -DKERNI_EXPORTING)
target_link_libraries(kern_shared PRIVATE ${system_libraries})
set_target_properties(kern_shared PROPERTIES VERSION ${version} SOVERSION ${version_MAJOR})

set_target_properties(kern_static kern_shared PROPERTIES OUTPUT_NAME kern)
foreach(library kern_static kern_shared)
  target_include_directories(${library} INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
endforeach()
if(system STREQUAL "linux")
  target_link_options(kern_shared PRIVATE "LINKER:--version-script,${PROJECT_SOURCE_DIR}/packaging/exports.map")
elseif(system STREQUAL "windows")
  target_compile_definitions(kern_shared INTERFACE KERN_DLL)
  set_target_properties(kern_static PROPERTIES PREFIX lib) # kern.lib is the DLL's import library
endif()
if(NOT KERN_INSTALL AND NOT PROJECT_IS_TOP_LEVEL) # a parent builds only the library that it links
  set_target_properties(kern_static kern_shared PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

# One object holds the entry points of both vendors, so a call of either needs the runtime that kern was built for.
add_library(kern_gpu INTERFACE)
target_link_libraries(kern_gpu INTERFACE kern_static)
set(gpu_libraries "")
if(KERN_CUDA OR KERN_HIP)
  include(packaging/cmake/gpu.cmake)
endif()

add_library(kern::kern ALIAS kern_static)
add_library(kern::cuda ALIAS kern_gpu)
add_library(kern::hip ALIAS kern_gpu)
add_library(kern::shared ALIAS kern_shared)

if(KERN_INSTALL)
  include(packaging/cmake/install.cmake)
endif()
