// Preloaded into the command line, this makes `matmul` slightly wrong, in the way that FAULT names.
#include <dlfcn.h>

#include <cstdlib>
#include <string_view>

#include "tilewright/matmul.hpp"

void tilewright::matmul(const Matrix& a, const Matrix& b, const Matrix& d, const Options& options) {
  Matrix left = a;
  Matrix right = b;
  Matrix result = d;
  Options changed = options;
  changed.workspace = {};  // The faulty product may get a kernel that needs more.
  const char* const variable = std::getenv("FAULT");
  const std::string_view fault = variable != nullptr ? variable : "";
  if (fault == "skip a term") left.cols = --right.rows;
  if (fault == "skip a tile") left.cols = right.rows -= 64;
  if (fault == "skip a row") result.rows = --left.rows;
  if (fault == "skip a matrix") result.batch = right.batch = --left.batch;
  if (fault == "share a matrix") right.batch_stride = 0;
  if (fault == "skip a scale") changed.scale_b.reset();
  if (fault == "accumulate in f16") changed.hints.accumulate = f16;
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&matmul), &self);
  reinterpret_cast<decltype(&matmul)>(dlsym(RTLD_NEXT, self.dli_sname))(left, right, result,
                                                                        changed);
}
