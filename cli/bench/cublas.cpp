#include "bench/cublas.hpp"

#include <fmt/format.h>

#include <cstdint>
#include <limits>
#include <stdexcept>

#include "bench/buffer.hpp"
#include "bench/cublas_abi.hpp"
#include "bench/cuda.hpp"

namespace tilewright::cli {
namespace {

namespace blas = cublas_abi;

using Object = std::shared_ptr<void>;

constexpr float one = 1;
constexpr float zero = 0;
constexpr int max_candidates = 16;

// A dense matrix as it lies in memory, read as column-major.
struct Stored {
  int op;
  std::int64_t rows;
  std::int64_t cols;
};

// cuBLAS is column-major, so it computes D^T = B^T A^T: its first operand is our B.
struct Transposed {
  Transposed(const Product& p, const Hints& hints)
      : first(p.layout[1] == 'r' ? Stored{blas::op_n, p.n, p.k} : Stored{blas::op_t, p.k, p.n}),
        second(p.layout[0] == 'r' ? Stored{blas::op_n, p.k, p.m} : Stored{blas::op_t, p.m, p.k}),
        result{blas::op_n, p.n, p.m},
        compute(hints.tf32 && p.dtype == f32 ? blas::compute_32f_fast_tf32 : blas::compute_32f) {
    if (p.dtype == f16) type = CUDA_R_16F;
    if (p.dtype == bf16) type = CUDA_R_16BF;
  }

  Stored first;
  Stored second;
  Stored result;
  int compute;
  cudaDataType type = CUDA_R_32F;
};

int narrow(std::int64_t size) {
  if (size > std::numeric_limits<int>::max()) throw std::runtime_error("a size passes 32 bits");
  return static_cast<int>(size);
}

}  // namespace

struct Cublas::Session : blas::Functions {
  Session(SharedLibrary found, Device device)
      : blas::Functions{found},
        workspace(device, workspace_bytes),
        handle(make(create, destroy)),
        lt_handle(make(lt_create, lt_destroy)) {
    require(set_stream(handle.get(), stream()));  // First: it resets the workspace.
    require(set_workspace(handle.get(), workspace.data(), workspace_bytes));
  }

  void require(blas::Status status) const {
    if (status != 0) throw std::runtime_error(fmt::format("cuBLAS: {}", status_string(status)));
  }

  template <class Create, class... Arguments>
  Object make(Create* creator, blas::Destroy* destroyer, Arguments... arguments) const {
    blas::Object object = nullptr;
    require(creator(&object, arguments...));
    return {object, destroyer};
  }

  Buffer workspace;
  Object handle;
  Object lt_handle;
};

std::string Cublas::library_file() { return fmt::format("libcublas.so.{}", CUDART_VERSION / 1000); }

std::optional<Cublas> Cublas::load(Device device) {
  const auto library = SharedLibrary::find(library_file());
  if (!library) return std::nullopt;
  return Cublas(std::make_shared<Session>(*library, device));
}

std::string Cublas::version() const {
  const std::size_t number = session_->version();
  return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

Call Cublas::gemm(const Operands& operands, const Hints& hints) const {
  return [&s = *session_, &operands, t = Transposed(operands.product(), hints)](int copy) {
    const Product& p = operands.product();
    s.require(s.gemm_ex(s.handle.get(), t.first.op, t.second.op, narrow(p.n), narrow(p.m),
                        narrow(p.k), &one, operands.b(copy).data, t.type, narrow(t.first.rows),
                        operands.a(copy).data, t.type, narrow(t.second.rows), &zero,
                        operands.output(), t.type, narrow(p.n), t.compute, blas::gemm_default));
  };
}

std::vector<Call> Cublas::candidates(const Operands& operands, const Hints& hints) const {
  const Session& s = *session_;
  const Transposed t(operands.product(), hints);
  const Object desc = s.make(s.desc_create, s.desc_destroy, t.compute, CUDA_R_32F);
  s.require(s.desc_set(desc.get(), blas::desc_transa, &t.first.op, sizeof t.first.op));
  s.require(s.desc_set(desc.get(), blas::desc_transb, &t.second.op, sizeof t.second.op));
  const auto layout = [&](const Stored& matrix) {
    return s.make(s.layout_create, s.layout_destroy, t.type,
                  static_cast<std::uint64_t>(matrix.rows), static_cast<std::uint64_t>(matrix.cols),
                  matrix.rows);
  };
  const Object first = layout(t.first);
  const Object second = layout(t.second);
  const Object result = layout(t.result);
  const Object preference = s.make(s.pref_create, s.pref_destroy);
  s.require(s.pref_set(preference.get(), blas::pref_max_workspace_bytes, &workspace_bytes,
                       sizeof workspace_bytes));

  std::vector<blas::HeuristicResult> proposals(max_candidates);
  int found = 0;
  const blas::Status status =
      s.heuristic(s.lt_handle.get(), desc.get(), first.get(), second.get(), result.get(),
                  result.get(), preference.get(), max_candidates, proposals.data(), &found);
  proposals.resize(status == 0 ? static_cast<std::size_t>(found) : 0);

  std::vector<Call> calls;
  for (const blas::HeuristicResult& proposal : proposals) {
    if (proposal.state != 0) continue;
    calls.emplace_back([&s, &operands, desc, first, second, result, proposal](int copy) {
      s.require(s.matmul(s.lt_handle.get(), desc.get(), &one, operands.b(copy).data, first.get(),
                         operands.a(copy).data, second.get(), &zero, operands.output(),
                         result.get(), operands.output(), result.get(), &proposal.algorithm,
                         s.workspace.data(), workspace_bytes, stream()));
    });
  }
  return calls;
}

}  // namespace tilewright::cli
