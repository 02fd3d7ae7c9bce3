#include "bench/baselines/baseline.hpp"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

#include "build_info.hpp"
#include "common/text.hpp"

namespace tilewright::cli {
namespace {

// The folders that python3 imports from; none if there is no python3.
std::vector<std::filesystem::path> python_path() {
  // NOLINTNEXTLINE(bugprone-command-processor,cert-env33-c): the command is a constant.
  FILE* pipe = popen("python3 -c 'import sys; print(*sys.path, sep=chr(10))' 2>/dev/null", "r");
  if (pipe == nullptr) return {};
  std::string output;
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) output += static_cast<char>(c);
  pclose(pipe);

  std::vector<std::filesystem::path> folders;
  for (const std::string& line : split(output, '\n')) {
    if (line.starts_with('/')) folders.emplace_back(line);  // Never the working directory.
  }
  return folders;
}

std::unique_ptr<Baseline> load(const char* name,
                               const std::function<std::unique_ptr<Baseline>()>& open) {
  try {
    return open();
  } catch (const std::runtime_error& error) {
    note("timing without {}: {}", name, error.what());
    return nullptr;
  }
}

}  // namespace

std::optional<SharedLibrary> SharedLibrary::find(const std::string& file) {
  const auto open_in = [&](const std::filesystem::path& folder) {
    return dlopen((folder / file).c_str(), RTLD_LAZY | RTLD_LOCAL);
  };
  const char* const chosen = std::getenv("TILEWRIGHT_PEER_PATH");
  for (const std::string& folder : split(chosen != nullptr ? chosen : "", ':')) {
    if (void* handle = folder.empty() ? nullptr : open_in(folder)) return SharedLibrary(handle);
  }
  for (const char* folder : {"", build_info::cuda_library_dir}) {
    if (void* handle = open_in(folder)) return SharedLibrary(handle);
  }
  static const std::vector<std::filesystem::path> python_folders = python_path();
  for (const auto& packages : python_folders) {
    for (const char* package : {"cu13", "cublas", "cusparselt", "cuda_nvrtc"}) {
      if (void* handle = open_in(packages / "nvidia" / package / "lib"))
        return SharedLibrary(handle);
    }
  }
  return std::nullopt;
}

SharedLibrary SharedLibrary::open(const std::string& file) {
  if (const auto library = find(file)) return *library;
  fail("{} was not found; TILEWRIGHT_PEER_PATH may name its folder", file);
}

void* SharedLibrary::symbol(const char* name) const {
  if (void* address = dlsym(handle_, name)) return address;
  fail("its library has no function {}", name);
}

#ifndef TILEWRIGHT_HAS_CUBLAS
std::unique_ptr<Baseline> open_cublas(Device) {
  fail("this program was built without its headers");
}
#endif

#ifndef TILEWRIGHT_HAS_CUSPARSELT
std::unique_ptr<Baseline> open_cusparselt() { fail("this program was built without its headers"); }
#endif

std::unique_ptr<Baseline> load_cublas(Device device) {
  return load("cuBLAS", [&] { return open_cublas(device); });
}

std::unique_ptr<Baseline> load_cusparselt() { return load("cuSPARSELt", open_cusparselt); }

}  // namespace tilewright::cli
