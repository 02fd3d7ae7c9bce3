// What `bench` needs from the user's python3.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace tilewright::cli {

/// Replaces this process with `python3 -m module`. The package built with this program comes first.
[[noreturn]] void exec_python_module(std::string_view module, bool json);

/// The folders that python3 imports from; none if there is no python3.
[[nodiscard]] std::vector<std::filesystem::path> python_path();

}  // namespace tilewright::cli
