add_executable(example_linear linear.cpp)
target_link_libraries(example_linear PRIVATE tilewright::tilewright CUDA::cudart_static)

add_test(NAME example_linear COMMAND example_linear)
install(TARGETS example_linear COMPONENT tests EXCLUDE_FROM_ALL)
