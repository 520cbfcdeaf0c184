# Installs what `make install` does, from the same templates.

# GNUInstallDirs is not included: it would choose lib64 on some systems, and would write to a parent's cache.
set(library_folder lib)
set(include_folder include)
set(dll_folder bin)
if(CMAKE_INSTALL_LIBDIR)
  set(library_folder "${CMAKE_INSTALL_LIBDIR}")
endif()
if(CMAKE_INSTALL_INCLUDEDIR)
  set(include_folder "${CMAKE_INSTALL_INCLUDEDIR}")
endif()
if(CMAKE_INSTALL_BINDIR)
  set(dll_folder "${CMAKE_INSTALL_BINDIR}")
endif()

# Every build type gives the same file names, which the templates rely on.
foreach(suffix IN LISTS configurations)
  string(SUBSTRING ${suffix} 1 -1 configuration)
  set_target_properties(kern_static kern_shared PROPERTIES ${configuration}_POSTFIX "")
endforeach()

install(DIRECTORY include/kern DESTINATION "${include_folder}" FILES_MATCHING PATTERN *.h)
install(TARGETS kern_static kern_gpu kern_shared EXPORT kern_targets
  ARCHIVE DESTINATION "${library_folder}" LIBRARY DESTINATION "${library_folder}" RUNTIME DESTINATION "${dll_folder}")

# A parent can export a target that links kern only if kern's targets are in an export set. That set is not installed,
# since kern-config.cmake defines the same names.
set_target_properties(kern_static PROPERTIES EXPORT_NAME kern)
set_target_properties(kern_gpu PROPERTIES EXPORT_NAME cuda)
set_target_properties(kern_shared PROPERTIES EXPORT_NAME shared)
install(EXPORT kern_targets NAMESPACE kern:: DESTINATION "${library_folder}/cmake/kern"
  COMPONENT kern_unused EXCLUDE_FROM_ALL)

# ---- The templates ----

foreach(kind library include dll)
  cmake_path(ABSOLUTE_PATH ${kind}_folder BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}" OUTPUT_VARIABLE ${kind}_path)
endforeach()
file(RELATIVE_PATH LIB_TO_INCLUDE "${library_path}" "${include_path}")
set(VERSION ${version})
list(JOIN gpu_libraries " " GPU_LIBS)
list(TRANSFORM system_libraries PREPEND -l OUTPUT_VARIABLE LIBS)
list(JOIN LIBS " " LIBS)
set(STATIC_LIBRARY lib${PROJECT_NAME}${CMAKE_STATIC_LIBRARY_SUFFIX})
set(IMPORT_LIBRARY "")
if(system STREQUAL "windows")
  file(RELATIVE_PATH SHARED_LIBRARY "${library_path}" "${dll_path}/${CMAKE_SHARED_LIBRARY_PREFIX}kern.dll")
  set(IMPORT_LIBRARY ${CMAKE_IMPORT_LIBRARY_PREFIX}kern${CMAKE_IMPORT_LIBRARY_SUFFIX})
elseif(system STREQUAL "macos")
  set(SHARED_LIBRARY libkern.${version}.dylib)
else()
  set(SHARED_LIBRARY libkern.so.${version})
endif()

foreach(file kern-config.cmake kern-config-version.cmake)
  configure_file(packaging/${file}.in package/${file} @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/package/${file}" DESTINATION "${library_folder}/cmake/kern")
endforeach()

# `cmake --install --prefix` can change the prefix, so kern.pc gets it in a second pass, during the installation.
set(PREFIX "@CMAKE_INSTALL_PREFIX@")
cmake_path(APPEND PREFIX "${library_folder}" OUTPUT_VARIABLE LIBDIR)
cmake_path(APPEND PREFIX "${include_folder}" OUTPUT_VARIABLE INCLUDEDIR)
set(pc_file "${PROJECT_BINARY_DIR}/package/kern.pc")
configure_file(packaging/kern.pc.in "${pc_file}.in" @ONLY)
install(CODE "get_filename_component(CMAKE_INSTALL_PREFIX \"\${CMAKE_INSTALL_PREFIX}\" ABSOLUTE)
  configure_file([[${pc_file}.in]] [[${pc_file}]] @ONLY)")
install(FILES "${pc_file}" DESTINATION "${library_folder}/pkgconfig")
