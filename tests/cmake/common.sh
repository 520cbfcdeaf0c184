#!/bin/bash
# What the scripts of this folder share. They run in the repository's root, and work under build/cmake.
set -euo pipefail

work=$PWD/build/cmake
log=$work/$(basename "$0").log
mkdir -p "$work"
fail() { echo "CMake: $*" >&2 && exit 1; }

# Runs a command, and shows its output only if it fails.
quietly() { "$@" >"$log" 2>&1 || { cat "$log" >&2 && fail "this failed: $*"; }; }

# CMake fetches nothing, so it is given the SIMDe that make unpacked, if the system has none.
simde_flags=build/deps/$(uname -m)/simde.cflags
make --silent "$simde_flags"
simde_folder=$(sed -n 's/^-isystem "\([^"]*\)".*/\1/p' "$simde_flags")
with_simde=-DCMAKE_INCLUDE_PATH=$simde_folder
export with_simde
