// Preloaded into the command line, this makes `matmul` slightly wrong, in the way that FAULT names.
#include <dlfcn.h>

#include <cstdlib>
#include <string_view>

#include "tilewright/matmul.hpp"

void tilewright::matmul(const Matrix& a, const Matrix& b, const Matrix& d, const Options& options) {
  Matrix left = a;
  Matrix right = b;
  Matrix result = d;
  const char* const fault = std::getenv("FAULT");
  if (fault != nullptr && std::string_view(fault) == "skip a term") {
    left.cols = --right.rows;
  } else {
    result.rows = --left.rows;
  }
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&matmul), &self);
  reinterpret_cast<decltype(&matmul)>(dlsym(RTLD_NEXT, self.dli_sname))(left, right, result,
                                                                        options);
}
