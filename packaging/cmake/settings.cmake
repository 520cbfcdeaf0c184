# Reads each `NAME = words` of build.conf into the list conf_NAME, and the version from core.h into version and
# version_MAJOR.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS packaging/build.conf include/kern/core.h)

file(STRINGS "${PROJECT_SOURCE_DIR}/packaging/build.conf" lines REGEX "^[^#]")
foreach(line IN LISTS lines)
  if(NOT line MATCHES "^([A-Za-z0-9_]+) *=([^$#\\]*)$")
    message(FATAL_ERROR "This line of packaging/build.conf is not `NAME = plain words`: ${line}")
  endif()
  separate_arguments(conf_${CMAKE_MATCH_1} UNIX_COMMAND "${CMAKE_MATCH_2}")
endforeach()

file(STRINGS "${PROJECT_SOURCE_DIR}/include/kern/core.h" lines REGEX "^#define KERN_VERSION_")
foreach(line IN LISTS lines)
  if(line MATCHES "KERN_VERSION_([A-Z]+) ([0-9]+)")
    set(version_${CMAKE_MATCH_1} ${CMAKE_MATCH_2})
  endif()
endforeach()
set(version ${version_MAJOR}.${version_MINOR}.${version_PATCH})
