# A C++ project that takes kern by the ROUTE subdirectory, fetch or package. tests/cmake/routes builds it.
cmake_minimum_required(VERSION 3.21)
project(parent CXX)

# Each of these settings would break kern's build, fill its log with warnings, change its results or tie it to this
# CPU, if kern inherited it.
if(HOSTILE)
  add_compile_options(-Ofast -march=native -O2 "$<$<COMPILE_LANGUAGE:C>:-fsingle-precision-constant;-Werror=vla>")
  add_compile_options(-Wnon-virtual-dtor)
  add_definitions(-ffast-math -march=native)
  add_link_options(-ffast-math -Wl,-O1 LINKER:-O1)
  include_directories(namesakes)
  set(CMAKE_C_STANDARD 90)
  set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
  set(CMAKE_C_VISIBILITY_PRESET default)
  set(CMAKE_DEBUG_POSTFIX d)
  set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)
  set(CMAKE_UNITY_BUILD ON)
  set(BUILD_SHARED_LIBS ON)
endif()
add_definitions(${OLD_STYLE_FLAGS})

# ---- Taking kern, which must leave this project's settings alone ----

function(describe_settings result)
  set(settings "")
  foreach(name BUILD_SHARED_LIBS CMAKE_BUILD_TYPE CMAKE_C_FLAGS CMAKE_C_STANDARD CMAKE_CXX_FLAGS CMAKE_INSTALL_LIBDIR
      CMAKE_INSTALL_PREFIX CMAKE_INTERPROCEDURAL_OPTIMIZATION CMAKE_POSITION_INDEPENDENT_CODE CMAKE_PROJECT_VERSION
      CMAKE_SHARED_LINKER_FLAGS CMAKE_UNITY_BUILD)
    string(APPEND settings "${name}=${${name}}\n")
  endforeach()
  foreach(name COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES LINK_OPTIONS)
    get_directory_property(value ${name})
    string(APPEND settings "${name}=${value}\n")
  endforeach()
  set(${result} "${settings}" PARENT_SCOPE)
endfunction()

describe_settings(before)
if(ROUTE STREQUAL "subdirectory")
  add_subdirectory("${CHECKOUT}" kern)
  add_subdirectory("${CHECKOUT}" kern-again) # as when two dependencies each vendor kern
elseif(ROUTE STREQUAL "fetch")
  include(FetchContent)
  FetchContent_Declare(kern GIT_REPOSITORY "${URL}" GIT_TAG main SOURCE_DIR "${CHECKOUT}")
  FetchContent_MakeAvailable(kern)
else()
  find_package(kern 2.0 REQUIRED)
endif()
describe_settings(after)
if(NOT after STREQUAL before)
  message(FATAL_ERROR "kern changed these settings:\n${before}to these:\n${after}")
endif()

# ---- Using it ----

foreach(plugin first second)
  add_library(${plugin} SHARED plugin.cpp)
  target_compile_definitions(${plugin} PRIVATE PLUGIN=${plugin})
  target_link_libraries(${plugin} PRIVATE kern::kern)
endforeach()
add_executable(two_plugins two_plugins.cpp)
target_link_libraries(two_plugins PRIVATE first second)

foreach(library kern cuda shared)
  add_executable(digests_${library} "${DIGESTS_OBJECT}")
  set_target_properties(digests_${library} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(digests_${library} PRIVATE kern::${library})
endforeach()

install(TARGETS two_plugins DESTINATION bin)
if(KERN_INSTALL) # a static library passes kern on to its own users
  add_library(exported STATIC plugin.cpp)
  target_link_libraries(exported PRIVATE kern::kern)
  install(TARGETS exported EXPORT parent DESTINATION lib)
  install(EXPORT parent DESTINATION lib/cmake/parent)
endif()
