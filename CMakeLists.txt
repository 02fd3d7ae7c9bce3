cmake_minimum_required(VERSION 3.25)
project(tilewright VERSION 0.1.0 LANGUAGES CXX CUDA)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(CUDAToolkit REQUIRED)
find_package(Threads REQUIRED)
enable_testing()

# tilewright_add_kernels(<target> <portable|ampere|hopper> <source>...)
function(tilewright_add_kernels target tier)
  set(portable -gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_80,code=sm_80
      -gencode=arch=compute_80,code=compute_80 -gencode=arch=compute_90a,code=sm_90a)
  set(ampere -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_80,code=compute_80
      -gencode=arch=compute_90a,code=sm_90a)
  set(hopper -gencode=arch=compute_90a,code=sm_90a)
  target_sources(${target} PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} TARGET_DIRECTORY ${target} PROPERTIES
    COMPILE_OPTIONS "${${tier}};--expt-relaxed-constexpr")
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES OFF)
endfunction()

add_subdirectory(src)
foreach(part cli python tests examples)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${part}/CMakeLists.txt)
    add_subdirectory(${part})
  endif()
endforeach()
