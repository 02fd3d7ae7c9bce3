// cuBLAS as most programs call it, and each algorithm that cuBLASLt proposes.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <limits>
#include <stdexcept>
#include <type_traits>

#include "bench/baselines/baseline.hpp"
#include "common/text.hpp"

namespace tilewright::cli {
namespace {

constexpr int max_algorithms = 16;

// Alpha or beta, in the accumulators' type.
class Scalar {
 public:
  Scalar(float value, DType dtype) : f32_(value), f16_(__float2half(value)), dtype_(dtype) {}

  [[nodiscard]] const void* address() const {
    return dtype_ == f16 ? static_cast<const void*>(&f16_) : &f32_;
  }

 private:
  float f32_;
  __half f16_;
  DType dtype_;
};

// The transpose of a dense matrix, as it lies in memory and is read as column-major.
struct Stored {
  Stored(DType dtype, char layout, std::int64_t our_rows, std::int64_t our_cols)
      : type(cuda_type(dtype)),
        op(layout == 'r' ? CUBLAS_OP_N : CUBLAS_OP_T),
        rows(layout == 'r' ? our_cols : our_rows),
        cols(layout == 'r' ? our_rows : our_cols) {}

  [[nodiscard]] std::int64_t size() const { return rows * cols; }

  cudaDataType type;
  cublasOperation_t op;
  std::int64_t rows;
  std::int64_t cols;
};

// cuBLAS is column-major, so it computes D^T = B^T A^T: its first operand is our B.
struct Transposed {
  explicit Transposed(const Product& p)
      : first(p.dtype, p.layout[1], p.k, p.n),
        second(p.dtype, p.layout[0], p.m, p.k),
        result(p.output_dtype(), 'r', p.m, p.n),
        alpha(1, p.hints.accumulate),
        beta(p.beta, p.hints.accumulate) {
    if (p.permits_tf32()) compute = CUBLAS_COMPUTE_32F_FAST_TF32;
    if (p.hints.accumulate == f16) {
      compute = CUBLAS_COMPUTE_16F;
      scalar_type = CUDA_R_16F;
    }
  }

  Stored first;
  Stored second;
  Stored result;
  Scalar alpha;
  Scalar beta;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  cudaDataType scalar_type = CUDA_R_32F;  // Of alpha and beta.
};

std::uint32_t epilogue_of(const Product& product) {
  std::uint32_t flags = product.bias ? CUBLASLT_EPILOGUE_BIAS : 0;
  if (product.activation == Activation::relu) flags |= CUBLASLT_EPILOGUE_RELU;
  if (product.activation == Activation::gelu_tanh) flags |= CUBLASLT_EPILOGUE_GELU;
  return flags;
}

int narrow(std::int64_t size) {
  if (size > std::numeric_limits<int>::max()) throw std::runtime_error("a size passes 32 bits");
  return static_cast<int>(size);
}

// C++ overloads hide the types of the two GEMM functions. Each is that of its 64-bit twin with
// narrower sizes, and the cast fails if not.
template <class... Types>
auto narrowed(cublasStatus_t (*)(Types...))
    -> cublasStatus_t (*)(std::conditional_t<std::is_same_v<Types, std::int64_t>, int, Types>...);
using GemmEx = decltype(static_cast<decltype(narrowed(cublasGemmEx_64))>(cublasGemmEx));
using BatchedGemmEx = decltype(static_cast<decltype(narrowed(cublasGemmStridedBatchedEx_64))>(
    cublasGemmStridedBatchedEx));

// libcublas depends on libcublasLt, so one handle finds the functions of a matching pair.
struct CublasApi {
  SharedLibrary library =
      SharedLibrary::open(fmt::format("libcublas.so.{}", CUDART_VERSION / 1000));
  GemmEx gemm_ex = library.function<GemmEx>("cublasGemmEx");
  BatchedGemmEx batched_gemm_ex = library.function<BatchedGemmEx>("cublasGemmStridedBatchedEx");
  TILEWRIGHT_IMPORT(cublasCreate_v2);
  TILEWRIGHT_IMPORT(cublasDestroy_v2);
  TILEWRIGHT_IMPORT(cublasSetStream_v2);
  TILEWRIGHT_IMPORT(cublasSetWorkspace_v2);
  TILEWRIGHT_IMPORT(cublasGetStatusString);
  TILEWRIGHT_IMPORT(cublasLtCreate);
  TILEWRIGHT_IMPORT(cublasLtDestroy);
  TILEWRIGHT_IMPORT(cublasLtGetVersion);
  TILEWRIGHT_IMPORT(cublasLtMatmulDescCreate);
  TILEWRIGHT_IMPORT(cublasLtMatmulDescDestroy);
  TILEWRIGHT_IMPORT(cublasLtMatmulDescSetAttribute);
  TILEWRIGHT_IMPORT(cublasLtMatrixLayoutCreate);
  TILEWRIGHT_IMPORT(cublasLtMatrixLayoutDestroy);
  TILEWRIGHT_IMPORT(cublasLtMatrixLayoutSetAttribute);
  TILEWRIGHT_IMPORT(cublasLtMatmulPreferenceCreate);
  TILEWRIGHT_IMPORT(cublasLtMatmulPreferenceDestroy);
  TILEWRIGHT_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  TILEWRIGHT_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  TILEWRIGHT_IMPORT(cublasLtMatmul);
};

class Cublas final : public Baseline, CublasApi {
 public:
  explicit Cublas(Device device)
      : workspace_(device, baseline_workspace_bytes),
        handle_(make(cublasCreate_v2, cublasDestroy_v2)),
        lt_handle_(make(cublasLtCreate, cublasLtDestroy)) {
    require(cublasSetStream_v2(handle_.get(), stream()));  // First: it resets the workspace.
    require(cublasSetWorkspace_v2(handle_.get(), workspace_.data(), baseline_workspace_bytes));
  }

  [[nodiscard]] std::string version() const override {
    const std::size_t number = cublasLtGetVersion();
    return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
  }

  // cublasGemmEx lacks fp8, biases and activations, so they get cuBLASLt's first choice.
  [[nodiscard]] Call usual_call(const GemmArguments& arguments) const override {
    const Product& p = arguments.product;
    if (p.activation == Activation::gelu || p.activation == Activation::silu) return {};
    if (p.dtype == e4m3 || p.has_bias_or_activation()) return algorithms(arguments).front();
    return [this, arguments](int copy) { multiply(arguments, copy); };
  }

  [[nodiscard]] std::vector<Call> algorithms(const GemmArguments& arguments) const override {
    try {
      return proposed_calls(arguments);
    } catch (const std::runtime_error& error) {
      return {failing_call(error)};
    }
  }

 private:
  template <class Handle>
  using Shared = std::shared_ptr<std::remove_pointer_t<Handle>>;

  void require(cublasStatus_t status) const {
    if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLAS: {}", cublasGetStatusString(status));
  }

  template <class Handle>
  Shared<Handle> make(auto* create, cublasStatus_t (*destroy)(Handle), auto... inputs) const {
    Handle object = nullptr;
    require(create(&object, inputs...));
    return {object, destroy};
  }

  void set(auto* setter, const auto& object, auto attribute, auto value) const {
    require(setter(object.get(), attribute, static_cast<const void*>(&value), sizeof value));
  }

  void multiply(const GemmArguments& arguments, int copy) const {
    const Product& p = arguments.product;
    const auto [first, second, result, alpha, beta, compute, scalar_type] = Transposed(p);
    const void* a = arguments.a[copy].data();
    const void* b = arguments.b[copy].data();
    if (p.batch == 1) {
      require(gemm_ex(handle_.get(), first.op, second.op, narrow(p.n), narrow(p.m), narrow(p.k),
                      alpha.address(), b, first.type, narrow(first.rows), a, second.type,
                      narrow(second.rows), beta.address(), arguments.d, result.type,
                      narrow(result.rows), compute, CUBLAS_GEMM_DEFAULT));
    } else {
      require(batched_gemm_ex(handle_.get(), first.op, second.op, narrow(p.n), narrow(p.m),
                              narrow(p.k), alpha.address(), b, first.type, narrow(first.rows),
                              first.size(), a, second.type, narrow(second.rows), second.size(),
                              beta.address(), arguments.d, result.type, narrow(result.rows),
                              result.size(), narrow(p.batch), compute, CUBLAS_GEMM_DEFAULT));
    }
  }

  [[nodiscard]] Shared<cublasLtMatrixLayout_t> layout_of(const Stored& matrix,
                                                         std::int64_t batch) const {
    auto layout = make(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, matrix.type,
                       matrix.rows, matrix.cols, matrix.rows);
    if (batch > 1) {
      auto* const setter = cublasLtMatrixLayoutSetAttribute;
      set(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, narrow(batch));
      set(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.size());
    }
    return layout;
  }

  // fp8's fast accumulation is off by default: like ours, its accumulators are promoted to f32.
  [[nodiscard]] Shared<cublasLtMatmulDesc_t> operation_of(const Transposed& t,
                                                          const GemmArguments& arguments) const {
    auto desc = make(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy, t.compute, t.scalar_type);
    auto* const setter = cublasLtMatmulDescSetAttribute;
    set(setter, desc, CUBLASLT_MATMUL_DESC_TRANSA, t.first.op);
    set(setter, desc, CUBLASLT_MATMUL_DESC_TRANSB, t.second.op);
    if (arguments.scale_a != nullptr) {
      set(setter, desc, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, arguments.scale_b);
      set(setter, desc, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, arguments.scale_a);
    }
    if (arguments.has_block_scales) {
#if CUBLAS_VERSION >= 120900
      set(setter, desc, CUBLASLT_MATMUL_DESC_A_SCALE_MODE,
          CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F);
      set(setter, desc, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F);
#else
      fail("block scales need the headers of cuBLAS 12.9 or later");
#endif
    }
    if (arguments.product.has_bias_or_activation()) {
      set(setter, desc, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(arguments.product));
    }
    if (arguments.bias != nullptr)
      set(setter, desc, CUBLASLT_MATMUL_DESC_BIAS_POINTER, arguments.bias);
    return desc;
  }

  [[nodiscard]] std::vector<Call> proposed_calls(const GemmArguments& arguments) const {
    const Product& product = arguments.product;
    const Transposed t(product);
    const auto desc = operation_of(t, arguments);
    const auto first = layout_of(t.first, product.batch);
    const auto second = layout_of(t.second, product.batch);
    const auto result = layout_of(t.result, product.batch);
    const auto preference = make(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
    set(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
        baseline_workspace_bytes);

    std::vector<cublasLtMatmulHeuristicResult_t> proposals(max_algorithms);
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        lt_handle_.get(), desc.get(), first.get(), second.get(), result.get(), result.get(),
        preference.get(), max_algorithms, proposals.data(), &found);
    proposals.resize(status == CUBLAS_STATUS_SUCCESS ? static_cast<std::size_t>(found) : 0);

    std::vector<Call> calls;
    for (const cublasLtMatmulHeuristicResult_t& proposal : proposals) {
      if (proposal.state != CUBLAS_STATUS_SUCCESS) continue;
      calls.emplace_back([=, this](int copy) {
        require(cublasLtMatmul(lt_handle_.get(), desc.get(), t.alpha.address(),
                               arguments.b[copy].data(), first.get(), arguments.a[copy].data(),
                               second.get(), t.beta.address(), arguments.d, result.get(),
                               arguments.d, result.get(), &proposal.algo, workspace_.data(),
                               baseline_workspace_bytes, stream()));
      });
    }
    if (!calls.empty()) return calls;
    if (arguments.has_block_scales) {
      fail(
          "cuBLASLt offers no algorithm; its block fp8 needs sm_90, M and N in multiples of 4, "
          "and K in multiples of 16");
    }
    fail("cuBLASLt offers no algorithm{}",
         product.dtype == e4m3
             ? "; its fp8 needs sm_89+, the rc layout and rows of 16-byte multiples"
             : "");
  }

  Buffer workspace_;
  Shared<cublasHandle_t> handle_;
  Shared<cublasLtHandle_t> lt_handle_;
};

}  // namespace

std::unique_ptr<Baseline> open_cublas(Device device) { return std::make_unique<Cublas>(device); }

}  // namespace tilewright::cli
