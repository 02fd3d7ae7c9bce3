#include "bench/shared_library.hpp"

#include <dlfcn.h>

#include <filesystem>
#include <stdexcept>

#include "bench/python.hpp"
#include "build_info.hpp"

namespace tilewright::cli {

std::optional<SharedLibrary> SharedLibrary::find(const std::string& file) {
  const auto open = [&](const std::filesystem::path& folder) {
    return dlopen((folder / file).c_str(), RTLD_LAZY | RTLD_LOCAL);
  };
  for (const char* folder : {"", build_info::cuda_library_dir}) {
    if (void* handle = open(folder)) return SharedLibrary(handle);
  }
  for (const auto& packages : python_path()) {
    for (const char* folder : {"nvidia/cu13/lib", "nvidia/cublas/lib"}) {
      if (void* handle = open(packages / folder)) return SharedLibrary(handle);
    }
  }
  return std::nullopt;
}

void* SharedLibrary::symbol(const char* name) const {
  if (void* address = dlsym(handle_, name)) return address;
  throw std::runtime_error(std::string("a peer's library has no function ") + name);
}

}  // namespace tilewright::cli
