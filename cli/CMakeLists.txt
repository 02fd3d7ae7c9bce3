find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS bench/llm_layers.csv)
file(READ bench/llm_layers.csv llm_layers)
configure_file(build_info.hpp.in build_info.hpp @ONLY)

add_subdirectory(../examples/ladder ${PROJECT_BINARY_DIR}/examples/ladder)

add_executable(tilewright_cli
  main.cpp
  csv.cpp
  explain.cpp
  files.cpp
  kernels.cpp
  output.cpp
  product.cpp
  bench/bench.cpp
  bench/buffer.cpp
  bench/cublas.cpp
  bench/cublas_abi_check.cpp
  bench/cuda.cpp
  bench/cusparselt.cpp
  bench/cusparselt_abi_check.cpp
  bench/decision.cpp
  bench/embedding/measure.cpp
  bench/embedding/operands.cpp
  bench/embedding/report.cpp
  bench/embedding/update_check.cpp
  bench/embedding/workload.cpp
  bench/figures.cpp
  bench/graph.cpp
  bench/host_kernels.cpp
  bench/measure.cpp
  bench/operands.cpp
  bench/our_call.cpp
  bench/output_check.cpp
  bench/packing.cpp
  bench/python.cpp
  bench/race.cpp
  bench/report.cpp
  bench/report_parts.cpp
  bench/requirements.cpp
  bench/screen.cpp
  bench/seeded.cpp
  bench/shared_library.cpp
  bench/suites.cpp
  bench/summary.cpp
  bench/tolerance.cpp
  ladder/climb.cpp
  ladder/ladder.cpp
  tune/fit.cpp
  tune/measurements.cpp
  tune/sweep.cpp
  tune/tune.cpp)
tilewright_add_kernels(tilewright_cli portable ${CMAKE_CURRENT_SOURCE_DIR}/bench/gpu_kernels.cu)
target_include_directories(tilewright_cli PRIVATE . ${CMAKE_CURRENT_BINARY_DIR})
tilewright_precompile(tilewright_cli fmt/format.h fmt/ranges.h nlohmann/json.hpp)
# More would slow the build, and only the loops that stand in for kernels would gain by it.
target_compile_options(tilewright_cli PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
set_source_files_properties(bench/host_kernels.cpp tune/fit.cpp PROPERTIES
  COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)

# Another toolkit's headers may be on the system's path, and do not compile with this one's.
find_file(toolkit_cublas cublasLt.h PATHS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH NO_CACHE)
if(NOT toolkit_cublas)
  set_source_files_properties(bench/cublas_abi_check.cpp bench/cusparselt_abi_check.cpp
    PROPERTIES HEADER_FILE_ONLY ON)
endif()

# cuSPARSELt is no part of the toolkit. If PyTorch has brought its header, check against that.
file(GLOB cusparselt_headers ${PROJECT_SOURCE_DIR}/.venv/lib/*/site-packages/nvidia/cusparselt/include)
set_property(SOURCE bench/cusparselt_abi_check.cpp PROPERTY INCLUDE_DIRECTORIES ${cusparselt_headers})

# All but the library itself is linked statically, so that the program runs on a bare GPU node.
target_link_libraries(tilewright_cli PRIVATE
  tilewright tilewright_internal tilewright_ladder CLI11::CLI11 fmt::fmt-header-only
  nlohmann_json::nlohmann_json CUDA::cudart_static Threads::Threads ${CMAKE_DL_LIBS})

set_target_properties(tilewright_cli PROPERTIES OUTPUT_NAME tilewright)
install(TARGETS tilewright_cli)
