find_package(GTest 1.12 REQUIRED)

# A user's program, on the real runtime.
add_executable(hip_consumer ../install/consumer.cpp)
target_link_libraries(hip_consumer PRIVATE tilewright)
add_test(NAME consumer COMMAND hip_consumer)

add_executable(hip_tests fake_gpu.cpp hip_test.cpp)
target_link_libraries(hip_tests PRIVATE tilewright tilewright_platform GTest::gtest_main)
list(JOIN TILEWRIGHT_HIP_TARGETS [[","]] targets)
target_compile_definitions(hip_tests PRIVATE "TILEWRIGHT_HIP_TARGETS=\"${targets}\"")
add_test(NAME hip COMMAND hip_tests)

# Without the macro that clang 22 has dropped, whichever clang this is.
function(test_wave_width target lanes)
  add_test(NAME wave_width_${target} COMMAND ${CMAKE_CXX_COMPILER}
    -xhip -std=c++20 -fsyntax-only --cuda-device-only -nogpulib --offload-arch=${target}
    --rocm-path=${rocm_dir} -U__AMDGCN_WAVEFRONT_SIZE__ -D__HIP_PLATFORM_AMD__ -DLANES=${lanes}
    -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src
    -isystem${PROJECT_SOURCE_DIR}/src/runtime/hip -idirafter${HIP_INCLUDE_DIR} -includecuda_runtime.h
    ${CMAKE_CURRENT_SOURCE_DIR}/wave_width.cu)
endfunction()
test_wave_width(gfx90a 64)
test_wave_width(gfx942 64)
test_wave_width(gfx1100 32)
test_wave_width(gfx700 64)
set_property(TEST wave_width_gfx700 PROPERTY PASS_REGULAR_EXPRESSION "waves is unknown")
