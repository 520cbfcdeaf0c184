# Sets simde_folder to the include folder for SIMDe. Nothing is downloaded.
set(simde_header simde/x86/avx512/permutex2var.h) # SIMDe has had it since 0.7.2
find_path(KERN_SIMDE_DIR ${simde_header} CMAKE_FIND_ROOT_PATH_BOTH DOC "The folder that holds SIMDe's simde/")
if(NOT EXISTS "${KERN_SIMDE_DIR}/${simde_header}")
  message(FATAL_ERROR "kern needs the headers of SIMDe 0.7.2 or later. Install libsimde-dev (Debian, Ubuntu), "
    "simde-devel (Fedora) or simde (Arch, conda-forge, Homebrew, vcpkg), or name the folder that holds simde/ with "
    "-DKERN_SIMDE_DIR=FOLDER. It is now ${KERN_SIMDE_DIR}.")
endif()

set(simde_folder "${KERN_SIMDE_DIR}")
# In a folder such as /usr/include, SIMDe lies beside the host's C library, which a cross compiler must not see.
if(EXISTS "${KERN_SIMDE_DIR}/stdio.h")
  set(simde_folder "${PROJECT_BINARY_DIR}/simde-alone")
  file(REAL_PATH "${KERN_SIMDE_DIR}/simde" simde_headers)
  file(COPY "${simde_headers}/" DESTINATION "${simde_folder}/simde")
endif()
