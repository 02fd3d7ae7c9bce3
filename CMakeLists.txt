cmake_minimum_required(VERSION 3.25)

set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, RelWithDebInfo or Debug")
project(tilewright VERSION 0.1.0 LANGUAGES CXX CUDA)

# A wheel holds the library and the Python package; a parent project gets the library alone.
set(standalone OFF)
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  set(standalone ON)
endif()
option(TILEWRIGHT_BUILD_CLI "Build the command line" ${standalone})
option(TILEWRIGHT_BUILD_TESTS "Build the tests" ${standalone})
option(TILEWRIGHT_BUILD_PYTHON "Build the Python package" OFF)
option(TILEWRIGHT_KERNEL_GUARDS "Fail on spills and serialised wgmma in tuned kernels" ON)

find_package(CUDAToolkit 12.5 REQUIRED)
find_package(Threads REQUIRED)

include(cmake/layout.cmake)
include(cmake/compiler.cmake)
include(cmake/kernels.cmake)

add_subdirectory(src)
include(cmake/install.cmake)

if(TILEWRIGHT_BUILD_CLI)
  add_subdirectory(cli)
endif()
if(TILEWRIGHT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(TILEWRIGHT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()
