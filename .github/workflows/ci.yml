# Runs each stage of .ci/run as a job of its own, on both architectures, and the checks of tests/systems natively.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  list-stages:
    runs-on: ubuntu-24.04
    outputs:
      stages: ${{ steps.list.outputs.stages }}
    steps:
      - uses: actions/checkout@v4
      - id: list
        run: echo "stages=$(.ci/run --list | jq -Rnc '[inputs | split(" ")[0]]')" >>"$GITHUB_OUTPUT"

  stage:
    name: ${{ matrix.stage }} (${{ matrix.runner }})
    needs: list-stages
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        stage: ${{ fromJSON(needs.list-stages.outputs.stages) }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    container:
      image: debian:12
      # The sanitizers run without address randomization, which Docker's default profile forbids.
      options: --security-opt seccomp=unconfined
    defaults:
      run:
        shell: bash
    steps:
      - name: Install what the actions need
        run: apt-get -qq update && apt-get -qq install --no-install-recommends bzip2 ca-certificates git
      - uses: actions/checkout@v4
      # conda-forge has actionlint, and builds of PyTorch without several GB of CUDA libraries.
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: .ci/run ${{ matrix.stage }}

  native:
    name: native (${{ matrix.runner }})
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-15-intel, ubuntu-24.04-arm, windows-2022]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: simd-everywhere/simde
          ref: v0.7.6
          path: build/simde
      - name: Configure
        env:
          TOOLSET: ${{ runner.os == 'Windows' && '-TClangCL' || '' }}
        run: cmake -S tests/systems -B build/checks -DKERN_SIMDE_DIR="$PWD/build/simde" ${TOOLSET:+"$TOOLSET"}
      - run: cmake --build build/checks --config Release --parallel 4
      - name: Run the checks
        run: |
          tests/systems/run-checks build/checks/checks-static
          tests/systems/run-checks build/checks/checks-shared
      - name: Use the DLL from a program that MSVC compiles
        if: runner.os == 'Windows'
        shell: cmd
        run: |
          call "%ProgramFiles%\Microsoft Visual Studio\2022\Enterprise\VC\Auxiliary\Build\vcvars64.bat" || exit /b 1
          cd build\checks
          for %%L in (/TC /TP) do (
            cl /nologo /W4 /WX /DKERN_DLL /I..\..\include %%L ..\..\tests\systems\headers.c /link kern\Release\kern.lib || exit /b 1
            .\headers.exe || exit /b 1
          )
