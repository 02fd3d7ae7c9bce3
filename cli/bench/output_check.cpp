#include "bench/output_check.hpp"

#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "api/internal.hpp"
#include "bench/data_kernels.hpp"

namespace tilewright::cli {
namespace {

std::string position(const Matrix& output, std::int64_t index) {
  const std::int64_t row = index / output.cols;
  const std::string batch = output.batch == 1 ? "" : fmt::format("{},", row / output.rows);
  return fmt::format("[{}{},{}]", batch, row % output.rows, index % output.cols);
}

float read_element(const Buffer& memory, DType dtype, std::size_t index) {
  alignas(float) std::array<std::byte, sizeof(float)> element{};
  const auto bytes = static_cast<std::size_t>(size_of(dtype));
  memory.read(index * bytes, element.data(), bytes);
  return load_element(element.data(), dtype, 0);
}

}  // namespace

Check output_check(std::string_view name, const Matrix& output, const Buffer& memory,
                   const Buffer& expected, const Tolerance& tolerance) {
  return [=](const std::function<void()>& work) {
    memory.fill_with_nan();
    work();
    const Mismatches wrong =
        kernels_for(output.device).compare(output, expected.as<Expected>(), tolerance);
    if (wrong.count == 0) return;

    Expected right;
    expected.read(wrong.first * sizeof right, &right, sizeof right);
    throw std::runtime_error(
        fmt::format("wrong result in {} of {} elements; {}{} is {:g}, not {:g}", wrong.count,
                    output.batch * output.rows * output.cols, name,
                    position(output, static_cast<std::int64_t>(wrong.first)),
                    read_element(memory, output.dtype, wrong.first), right.value));
  };
}

}  // namespace tilewright::cli
