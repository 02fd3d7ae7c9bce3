# The HIP build: clang is the C++ compiler, and compiles the CUDA sources for AMD's GPUs too. CMake's
# own HIP language does not find a ROCm that is laid out as Debian's is.

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS 19)
  message(FATAL_ERROR "TILEWRIGHT_HIP needs clang 19 or later as CMAKE_CXX_COMPILER")
endif()
if(TILEWRIGHT_BUILD_PYTHON)
  message(FATAL_ERROR "The HIP build has no Python package")
endif()

set(TILEWRIGHT_HIP_TARGETS gfx90a gfx942 CACHE STRING "The AMD GPUs to compile for")

find_path(HIP_INCLUDE_DIR hip/hip_runtime_api.h PATHS /opt/rocm/include REQUIRED)
find_library(HIP_LIBRARY amdhip64 PATHS /opt/rocm/lib REQUIRED)
cmake_path(GET HIP_INCLUDE_DIR PARENT_PATH rocm_dir)
cmake_path(GET HIP_LIBRARY PARENT_PATH rocm_library_dir)
find_path(HIP_BITCODE_DIR ocml.bc PATHS ${rocm_library_dir} ${rocm_dir}
          PATH_SUFFIXES amdgcn/bitcode REQUIRED)

# A target needs a file of bitcode that holds its number. Debian 12's files stop at gfx940.
set(bitcode_dir ${HIP_BITCODE_DIR})
if(NOT EXISTS ${HIP_BITCODE_DIR}/oclc_isa_version_942.bc)
  set(bitcode_dir ${PROJECT_BINARY_DIR}/bitcode)
  file(COPY ${HIP_BITCODE_DIR}/ DESTINATION ${bitcode_dir})
  execute_process(
    COMMAND ${CMAKE_CXX_COMPILER} --target=amdgcn-amd-amdhsa -nogpulib -c -emit-llvm
            ${CMAKE_CURRENT_LIST_DIR}/gfx942.ll -o ${bitcode_dir}/oclc_isa_version_942.bc
    COMMAND_ERROR_IS_FATAL ANY)
endif()

# The headers in src/runtime/hip stand in for CUDA's.
add_library(tilewright_platform INTERFACE)
target_include_directories(tilewright_platform SYSTEM INTERFACE
  ${PROJECT_SOURCE_DIR}/src/runtime/hip ${HIP_INCLUDE_DIR})
target_compile_definitions(tilewright_platform INTERFACE __HIP_PLATFORM_AMD__)
# HIP wants even the status of a clean-up read, and libstdc++ 12's stable_sort calls what it deprecates.
target_compile_options(tilewright_platform INTERFACE -Wno-unused-value -Wno-deprecated-declarations)
set(gpu_runtime ${HIP_LIBRARY})

# As in cuda.cmake. Only the portable tier has no instruction of NVIDIA's.
function(tilewright_add_kernels target tier)
  if(NOT tier STREQUAL "portable")
    message(FATAL_ERROR "The HIP build has no kernel tier '${tier}'")
  endif()

  list(TRANSFORM TILEWRIGHT_HIP_TARGETS PREPEND --offload-arch= OUTPUT_VARIABLE options)
  # ROCm 5 loads no later version of code object. nvcc includes cuda_runtime.h unasked.
  list(APPEND options -xhip -O3 -mcode-object-version=4 -includecuda_runtime.h
       --rocm-path=${rocm_dir} --rocm-device-lib-path=${bitcode_dir})
  # A target that has both widths of wave runs HIP's kernels with 32 lanes, whatever CXXFLAGS say.
  list(APPEND options -mno-wavefrontsize64)
  # Inline everything, as nvcc does. A call makes a kernel copy its parameters to scratch memory.
  list(APPEND options -mllvm=-amdgpu-inline-max-bb=0 -fgpu-inline-threshold=1000000)
  target_sources(${target} PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} TARGET_DIRECTORY ${target} PROPERTIES
    LANGUAGE CXX COMPILE_OPTIONS "${options}")
endfunction()
