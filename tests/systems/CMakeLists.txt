# Builds kern with the runner of this folder: checks-static and checks-shared. `run-checks` runs such a program.
cmake_minimum_required(VERSION 3.21...3.31)
project(kern_systems LANGUAGES C)

get_filename_component(root "${PROJECT_SOURCE_DIR}/../.." ABSOLUTE)
# Windows finds a DLL beside the program. The generator expression keeps Visual Studio from adding a folder.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "$<1:${PROJECT_BINARY_DIR}>")
# kern silences its warnings inside another project, and this one wants them.
set(CMAKE_PROJECT_kern_INCLUDE "${PROJECT_BINARY_DIR}/as-top-level.cmake")
file(CONFIGURE OUTPUT "${CMAKE_PROJECT_kern_INCLUDE}" CONTENT "set(PROJECT_IS_TOP_LEVEL ON)\n")
add_subdirectory("${root}" kern)

# Without optimization, most of a kernel's time goes on reading SIMDe.
option(PRECOMPILE_SIMDE "Read SIMDe once for each tier" OFF)
set(simde_of_avx2 <simde/x86/avx2.h>)
set(simde_of_avx512 "${root}/src/cpu/vec/simde_avx512.h")
set(simde_of_neon <simde/arm/neon.h>)
foreach(tier avx2 avx512 neon)
  if(PRECOMPILE_SIMDE AND TARGET kern_${tier})
    target_precompile_headers(kern_${tier} PRIVATE ${simde_of_${tier}})
  endif()
endforeach()

find_package(Threads REQUIRED)
file(GLOB generators CONFIGURE_DEPENDS "${root}/tests/properties/generators*.c")
add_library(api_checks OBJECT api_checks.c ${generators} "${root}/tests/properties/digests.c")
add_executable(checks-static runner.c runtime_checks.c $<TARGET_OBJECTS:api_checks>)
add_executable(checks-shared runner.c $<TARGET_OBJECTS:api_checks>)
target_link_libraries(checks-static PRIVATE kern::kern Threads::Threads)
target_link_libraries(checks-shared PRIVATE kern::shared Threads::Threads $<$<PLATFORM_ID:Linux>:m>)
target_compile_definitions(checks-shared PRIVATE API_CHECKS_ONLY)

# The generators' inputs are the same everywhere only if nothing is fused.
set(flags -std=c11 -D_GNU_SOURCE -ffp-contract=off)
if(CMAKE_C_COMPILER_FRONTEND_VARIANT STREQUAL "MSVC")
  list(TRANSFORM flags PREPEND /clang:)
endif()
foreach(target api_checks checks-static checks-shared)
  target_compile_options(${target} PRIVATE ${flags})
  target_include_directories(${target} PRIVATE "${root}" "${root}/include" "${root}/src")
endforeach()
