# Sets system and architecture to their names in build.conf, and refuses what cannot build kern.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  set(system linux)
elseif(CMAKE_SYSTEM_NAME STREQUAL "Darwin")
  set(system macos)
elseif(CMAKE_SYSTEM_NAME STREQUAL "Windows")
  set(system windows)
else()
  message(FATAL_ERROR "kern builds for Linux, macOS and Windows, and not for ${CMAKE_SYSTEM_NAME}.")
endif()

if(CMAKE_C_COMPILER_ID STREQUAL "MSVC")
  message(FATAL_ERROR "MSVC's cl cannot build kern, which needs GNU C's vectors and attributes. Use clang-cl: "
    "-DCMAKE_C_COMPILER=clang-cl, or -T ClangCL with Visual Studio. cl can compile the programs that use kern.")
elseif(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND system STREQUAL "windows")
  message(FATAL_ERROR "MinGW's gcc cannot build kern: it misaligns AVX vectors on the stack, so the kernels would "
    "crash. Use clang: -DCMAKE_C_COMPILER=clang. gcc can compile the programs that use kern.")
elseif(NOT CMAKE_C_COMPILER_ID MATCHES "^(GNU|Clang|AppleClang)$")
  message(FATAL_ERROR "kern builds with gcc or clang, and ${CMAKE_C_COMPILER} is neither.")
endif()

list(LENGTH CMAKE_OSX_ARCHITECTURES architecture_count)
if(system STREQUAL "macos" AND architecture_count GREATER 1)
  message(FATAL_ERROR "kern cannot be built as a universal library, since each architecture has its own kernels. "
    "Build once for each of CMAKE_OSX_ARCHITECTURES, and join the results with `lipo -create`.")
endif()

# Sets the result to whether the compiler, given any further arguments as flags, defines the macro.
function(kern_compiler_defines result macro)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  set(trial "${PROJECT_BINARY_DIR}/trial")
  file(WRITE "${trial}/trial.c" "#ifndef ${macro}\n#error\n#endif\nint trial;\n")
  try_compile(kern_trial_builds "${trial}" "${trial}/trial.c" COMPILE_DEFINITIONS -w ${ARGN})
  set(${result} ${kern_trial_builds} PARENT_SCOPE)
  unset(kern_trial_builds CACHE)
endfunction()

# CMAKE_SYSTEM_PROCESSOR would not follow flags such as -arch or --target.
foreach(name x86_64 aarch64)
  kern_compiler_defines(is_target __${name}__)
  if(is_target)
    set(architecture ${name})
    break()
  endif()
endforeach()
if(NOT is_target)
  message(FATAL_ERROR "kern builds for either x86-64 or AArch64, and ${CMAKE_C_COMPILER} targets neither or both.")
endif()
