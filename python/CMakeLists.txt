# Stages an importable package in <build>/python, and installs it as the component `python`.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

# Importing apache-tvm-ffi would load its libraries, and PyTorch; only its dlpack.h is wanted.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.util as u; print(*u.find_spec('tvm_ffi').submodule_search_locations)"
  OUTPUT_VARIABLE tvm_ffi OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT tvm_ffi OR NOT EXISTS "${tvm_ffi}/include/dlpack/dlpack.h")
  message(FATAL_ERROR "The Python package needs dlpack.h. "
                      "Run: ${Python_EXECUTABLE} -m pip install apache-tvm-ffi")
endif()

set(stage ${PROJECT_BINARY_DIR}/python/tilewright)

add_library(tilewright_python MODULE
  src/calls.cpp src/cupy.cpp src/embedding.cpp src/framework.cpp src/geometry.cpp src/graphs.cpp
  src/module.cpp src/numpy.cpp src/product.cpp src/pytorch.cpp src/tables.cpp src/values.cpp
  src/weight.cpp ${PROJECT_SOURCE_DIR}/src/core/overlap.cpp)
target_compile_definitions(tilewright_python PRIVATE
  Py_LIMITED_API=0x030A0000 TILEWRIGHT_VERSION="${PROJECT_VERSION}")
set(compilers
  "CUDA ${CMAKE_CUDA_COMPILER_VERSION} and ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
set_source_files_properties(src/module.cpp PROPERTIES
  COMPILE_DEFINITIONS TILEWRIGHT_COMPILERS="${compilers}")
target_include_directories(tilewright_python SYSTEM PRIVATE ${tvm_ffi}/include)
target_link_libraries(tilewright_python PRIVATE tilewright tilewright_internal Python::Module)
set_target_properties(tilewright_python PROPERTIES
  PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
  LIBRARY_OUTPUT_DIRECTORY ${stage} INSTALL_RPATH $ORIGIN)
# A RUNPATH would hide the interpreter's RPATH. Under conda the system's libstdc++ would then be
# loaded, and PyTorch, which needs conda's newer one, could not be imported afterwards.
target_link_options(tilewright_python PRIVATE LINKER:--disable-new-dtags)

file(GLOB sources CONFIGURE_DEPENDS tilewright/*.py tilewright/*.pyi tilewright/py.typed)
file(MAKE_DIRECTORY ${stage})
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${stage}/${name} SYMBOLIC)
endforeach()

set(destination DESTINATION ${TILEWRIGHT_PYTHON_INSTALL_DIR}/tilewright
                COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${sources} ${destination})
install(TARGETS tilewright_python LIBRARY ${destination})
# A wheel cannot hold symbolic links, so the library goes in under the name that the loader seeks.
install(PROGRAMS $<TARGET_FILE:tilewright> RENAME $<TARGET_SONAME_FILE_NAME:tilewright>
        ${destination})
