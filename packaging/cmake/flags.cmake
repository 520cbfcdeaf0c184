# Defines kern_compile(), and keeps a parent project's settings from changing kern's results, its speed or the CPUs
# that it runs on. CMake gives kern's directory a copy of those settings, so the parent sees no change.

# ---- What kern does not inherit ----

# Other flags stay, such as those for sanitizers, debug information, hardening and the target.
set(unwanted_flags
  "[-/]O([0-3dgsz]|b[0-3])?" "[-/]RTC[1csu]+" "-fno-inline[a-z-]*"
  "-m(arch|cpu|tune|fpmath)=[A-Za-z0-9_.+-]+" "[-/]arch:[A-Za-z0-9.]+"
  "-m(no-)?(sse|ssse|avx|amx|apx|fma|f16c|bmi|lzcnt|popcnt|movbe|abm|tbm|xop|gfni)[a-z0-9.-]*"
  ${conf_FAST_MATH} "[-/]fp:[a-z]+" "-f(fp-model|fp-eval-method|denormal-fp-math)=[a-z,-]+"
  "-fsingle-precision-constant" "-mdaz-ftz" "-fwhole-program-vtables")
list(JOIN unwanted_flags "|" unwanted_flags)

# Removes the flags that match a pattern from a command line, a list or a generator expression.
function(kern_remove_flags variable pattern)
  set(text " ${${variable}} ")
  while(text MATCHES "[ ;:](/clang:|-X[a-z0-9_]+[ ;])?(${pattern})[ ;>]") # with a prefix such as -Xclang
    set(match "${CMAKE_MATCH_0}")
    string(REGEX REPLACE "^(.).*(.)$" "\\1\\2" separators "${match}")
    string(REPLACE "${match}" "${separators}" text "${text}")
  endwhile()
  string(STRIP "${text}" text)
  set(${variable} "${text}" PARENT_SCOPE)
endfunction()

string(TOUPPER "${CMAKE_BUILD_TYPE};${CMAKE_CONFIGURATION_TYPES}" configurations)
list(REMOVE_ITEM configurations "")
list(TRANSFORM configurations PREPEND _)
foreach(suffix "" ${configurations})
  kern_remove_flags(CMAKE_C_FLAGS${suffix} "${unwanted_flags}")
  kern_remove_flags(CMAKE_SHARED_LINKER_FLAGS${suffix} "${unwanted_flags}")
  set(CMAKE_INTERPROCEDURAL_OPTIMIZATION${suffix} OFF)
endforeach()
kern_remove_flags(CMAKE_C_COMPILER_ARG1 "${unwanted_flags}") # the flags within CC
foreach(property COMPILE_OPTIONS LINK_OPTIONS)
  get_directory_property(options ${property})
  kern_remove_flags(options "${unwanted_flags}")
  set_property(DIRECTORY PROPERTY ${property} "${options}")
endforeach()

# A C++ parent often gives add_compile_options() warnings that only C++ has, such as -Wold-style-cast. gcc would
# complain of each of them in every file of kern, despite -w. The pattern has no comma, so it spares -Wp, and -Wa, flags.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  get_directory_property(options COMPILE_OPTIONS)
  kern_remove_flags(options "-W[a-z0-9+=-]+")
  set_property(DIRECTORY PROPERTY COMPILE_OPTIONS "${options}")
endif()

# CMake does not show the flags that were given to add_definitions(), so they can only be removed by name or
# overridden. zig's compiler knows the baseline of x86-64 by another name.
remove_definitions(-march=native -mcpu=native -mavx -msse3 -mssse3 -msse4.1 -msse4.2 -mbmi -mlzcnt -mpopcnt
  ${conf_ISA_avx512} ${conf_FAST_MATH} -fsingle-precision-constant)
set(baseline -march=x86-64 -mtune=generic)
kern_compiler_defines(takes_baseline __x86_64__ ${baseline})
if(NOT takes_baseline)
  set(baseline "")
endif()

set(CMAKE_UNITY_BUILD OFF) # kern's files reuse the names of static functions
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_WINDOWS_EXPORT_ALL_SYMBOLS OFF)
set(CMAKE_MSVC_RUNTIME_CHECKS "")

# ---- What kern adds ----

# Compiles the target as make compiles the library, with any further arguments as its last flags.
function(kern_compile target)
  set(warnings -w) # a parent's choice of warnings and -Werror are meant for its own code
  if(PROJECT_IS_TOP_LEVEL)
    set(warnings ${conf_WARNINGS})
  endif()
  separate_arguments(own_flags UNIX_COMMAND "${KERN_C_FLAGS}")
  # Link-time optimization could inline kern into code that is compiled with other rules for arithmetic.
  set(flags ${conf_DIALECT} ${warnings} ${conf_OPTIMIZATION} ${baseline} ${own_flags} ${conf_EXACT} -fno-lto
    ${conf_LIBRARY} ${ARGN})
  if(NOT KERN_BLAS)
    list(APPEND flags -DKERNI_NO_BLAS)
  endif()
  if(CMAKE_C_COMPILER_FRONTEND_VARIANT STREQUAL "MSVC")
    list(TRANSFORM flags PREPEND /clang:)
  endif()
  # As one group, the flags keep their place even if the parent gave some of them too.
  list(JOIN flags " " flags)
  target_compile_options(${target} PRIVATE "SHELL:${flags}")
  set_property(TARGET ${target} PROPERTY C_STANDARD) # CMake would put a parent's standard after these flags
  target_include_directories(${target} BEFORE PRIVATE "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src")
endfunction()
