# Static, so that the installed program runs on a machine without GoogleTest.
find_package(GTest REQUIRED)

add_executable(tilewright_tests
  api/catalog_test.cpp
  api/harness_test.cpp
  support/catalog.cpp
  support/gpu.cpp
  support/memory.cpp
  support/operand.cpp
  support/sweep.cpp
  support/trial.cpp)
tilewright_add_kernels(tilewright_tests portable
  support/elements.cu
  support/reference.cu)
target_include_directories(tilewright_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tilewright_tests PRIVATE
  tilewright tilewright_internal CUDA::cudart_static GTest::gtest_main Threads::Threads)
add_test(NAME api COMMAND tilewright_tests)
install(TARGETS tilewright_tests COMPONENT tests EXCLUDE_FROM_ALL)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/unit/CMakeLists.txt)
  add_subdirectory(unit)
endif()
