#include "bench/python.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <system_error>

#include "text.hpp"

namespace tilewright::cli {

namespace fs = std::filesystem;

void exec_python_module(std::string_view module, bool json) {
  const fs::path package =
      fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "python";
  if (fs::is_directory(package)) {
    std::string path = package;
    const char* inherited = std::getenv("PYTHONPATH");
    if (inherited != nullptr && *inherited != '\0') path.append(":").append(inherited);
    setenv("PYTHONPATH", path.c_str(), 1);
  }
  const char* const flag = json ? "--json" : nullptr;
  execlp("python3", "python3", "-m", std::string(module).c_str(), flag, nullptr);
  throw std::system_error(errno, std::generic_category(), "this suite needs python3");
}

std::vector<fs::path> python_path() {
  // NOLINTNEXTLINE(bugprone-command-processor,cert-env33-c): the command is a constant.
  FILE* pipe = popen("python3 -c 'import sys; print(*sys.path, sep=chr(10))' 2>/dev/null", "r");
  if (pipe == nullptr) return {};
  std::string output;
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) output += static_cast<char>(c);
  pclose(pipe);

  std::vector<fs::path> folders;
  for (const std::string& line : split(output, '\n')) {
    if (line.starts_with('/')) folders.emplace_back(line);  // Never the working directory.
  }
  return folders;
}

}  // namespace tilewright::cli
