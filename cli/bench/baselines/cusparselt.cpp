// The baseline for 2:4 weights: cuSPARSELt, with a plan that its own search has tuned.
#include <cusparseLt.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "bench/baselines/baseline.hpp"
#include "common/text.hpp"

namespace tilewright::cli {
namespace {

// cuSPARSELt opens NVRTC by name, and NVRTC its built-ins. Among Python's packages neither would
// find the other, unless it is loaded already.
SharedLibrary open_with_nvrtc() {
  const SharedLibrary library = SharedLibrary::open("libcusparseLt.so.0");
  const auto nvrtc = SharedLibrary::find(fmt::format("libnvrtc.so.{}", CUDART_VERSION / 1000));
  if (!nvrtc) return library;
  int major = 0;
  int minor = 0;
  nvrtc->function<int (*)(int*, int*)>("nvrtcVersion")(&major, &minor);
  std::ignore = SharedLibrary::find(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
  return library;
}

// The caller holds every handle and descriptor. The library that is found may be of another version
// than the header, and their size has changed between versions.
template <class Object>
struct alignas(16) WithRoom {
  Object object;
  std::array<std::byte, 16384> spare;
};

struct Cusparselt final : Baseline {
  [[nodiscard]] std::string version() const override;

  // It compresses the weight and searches, which is slow.
  [[nodiscard]] Call usual_call(const GemmArguments& arguments) const override;

  void require(const char* step, cusparseStatus_t status) const {
    if (status == CUSPARSE_STATUS_SUCCESS) return;
    fail("cuSPARSELt, {}: {}", step, cusparseLtGetErrorString(status));
  }

  template <class Object>
  std::shared_ptr<Object> own(const char* step, cusparseStatus_t (*destroy)(const Object*),
                              const auto& initialise) const {
    const auto storage = std::make_shared<WithRoom<Object>>();
    require(step, initialise(&storage->object));
    return {&storage->object, [storage, destroy](const Object* object) {
              if (destroy != nullptr) destroy(object);
            }};
  }

  template <class Object>
  std::shared_ptr<Object> make(const char* step, cusparseStatus_t (*destroy)(const Object*),
                               auto* init, auto... inputs) const {
    return own(step, destroy,
               [&](Object* object) { return init(handle.get(), object, inputs...); });
  }

  SharedLibrary library = open_with_nvrtc();
  TILEWRIGHT_IMPORT(cusparseLtInit);
  TILEWRIGHT_IMPORT(cusparseLtDestroy);
  TILEWRIGHT_IMPORT(cusparseLtGetProperty);
  TILEWRIGHT_IMPORT(cusparseLtGetErrorString);
  TILEWRIGHT_IMPORT(cusparseLtDenseDescriptorInit);
  TILEWRIGHT_IMPORT(cusparseLtStructuredDescriptorInit);
  TILEWRIGHT_IMPORT(cusparseLtMatDescriptorDestroy);
  TILEWRIGHT_IMPORT(cusparseLtMatmulDescriptorInit);
  TILEWRIGHT_IMPORT(cusparseLtMatmulDescSetAttribute);
  TILEWRIGHT_IMPORT(cusparseLtMatmulAlgSelectionInit);
  TILEWRIGHT_IMPORT(cusparseLtMatmulAlgSelectionDestroy);
  TILEWRIGHT_IMPORT(cusparseLtMatmulPlanInit);
  TILEWRIGHT_IMPORT(cusparseLtMatmulPlanDestroy);
  TILEWRIGHT_IMPORT(cusparseLtMatmulGetWorkspace);
  TILEWRIGHT_IMPORT(cusparseLtSpMMACompressedSize);
  TILEWRIGHT_IMPORT(cusparseLtSpMMACompress);
  TILEWRIGHT_IMPORT(cusparseLtMatmulSearch);
  TILEWRIGHT_IMPORT(cusparseLtMatmul);
  std::shared_ptr<cusparseLtHandle_t> handle = own("starting", cusparseLtDestroy, cusparseLtInit);
};

// Only the first operand of the tensor cores can be sparse, so this is D^T = W A^T. The weight
// and, in the `rc` layout, the tokens run along K, as cuSPARSELt's fastest kernels need.
class SparsePlan {
 public:
  SparsePlan(const Cusparselt& library, GemmArguments arguments)
      : lt_(library), arguments_(std::move(arguments)) {
    describe();
    selection_ =
        lt_.make("choosing an algorithm", lt_.cusparseLtMatmulAlgSelectionDestroy,
                 lt_.cusparseLtMatmulAlgSelectionInit, desc_.get(), CUSPARSELT_MATMUL_ALG_DEFAULT);
    plan_ = lt_.make("planning", lt_.cusparseLtMatmulPlanDestroy, lt_.cusparseLtMatmulPlanInit,
                     desc_.get(), selection_.get());
    compress();
    fit_workspace();
    lt_.require("searching", run(lt_.cusparseLtMatmulSearch, 0));
    synchronize(arguments_.device);
    fit_workspace();
  }

  void multiply(int copy) const { lt_.require("multiplying", run(lt_.cusparseLtMatmul, copy)); }

 private:
  void describe() {
    constexpr std::uint32_t alignment = 16;
    const Product& p = arguments_.product;
    const char* const step = "describing the product (it needs aligned sizes)";
    const bool tokens_along_k = p.layout[0] == 'r';
    const bool weight_along_k = p.layout[1] == 'c';
    weight_ = lt_.make(
        step, lt_.cusparseLtMatDescriptorDestroy, lt_.cusparseLtStructuredDescriptorInit, p.n, p.k,
        weight_along_k ? p.k : p.n, alignment, cuda_type(p.dtype),
        weight_along_k ? CUSPARSE_ORDER_ROW : CUSPARSE_ORDER_COL, CUSPARSELT_SPARSITY_50_PERCENT);
    const auto [rows, cols] = tokens_along_k ? std::pair(p.m, p.k) : std::pair(p.k, p.m);
    tokens_ = lt_.make(step, lt_.cusparseLtMatDescriptorDestroy, lt_.cusparseLtDenseDescriptorInit,
                       rows, cols, cols, alignment, cuda_type(p.dtype), CUSPARSE_ORDER_ROW);
    result_ = lt_.make(step, lt_.cusparseLtMatDescriptorDestroy, lt_.cusparseLtDenseDescriptorInit,
                       p.n, p.m, p.n, alignment, cuda_type(p.output_dtype()), CUSPARSE_ORDER_COL);
    desc_ = lt_.make<cusparseLtMatmulDescriptor_t>(
        "describing the operation", nullptr, lt_.cusparseLtMatmulDescriptorInit,
        CUSPARSE_OPERATION_NON_TRANSPOSE,
        tokens_along_k ? CUSPARSE_OPERATION_TRANSPOSE : CUSPARSE_OPERATION_NON_TRANSPOSE,
        weight_.get(), tokens_.get(), result_.get(), result_.get(),
        p.hints.accumulate == f16 ? CUSPARSE_COMPUTE_16F : CUSPARSE_COMPUTE_32F);
    if (p.bias) set(CUSPARSELT_MATMUL_BIAS_POINTER, arguments_.bias);
    if (p.activation == Activation::relu) set(CUSPARSELT_MATMUL_ACTIVATION_RELU, 1);
  }

  void set(cusparseLtMatmulDescAttribute_t attribute, auto value) {
    lt_.require("describing the epilogue", lt_.cusparseLtMatmulDescSetAttribute(
                                               lt_.handle.get(), desc_.get(), attribute,
                                               static_cast<const void*>(&value), sizeof value));
  }

  void compress() {
    std::size_t bytes = 0;
    std::size_t scratch_bytes = 0;
    lt_.require("compressing", lt_.cusparseLtSpMMACompressedSize(lt_.handle.get(), plan_.get(),
                                                                 &bytes, &scratch_bytes));
    compressed_ = Replicas(arguments_.device, bytes, arguments_.packed_copies);
    const Buffer scratch(arguments_.device, std::max(scratch_bytes, std::size_t{1}));
    lt_.require("compressing",
                lt_.cusparseLtSpMMACompress(lt_.handle.get(), plan_.get(), arguments_.b[0].data(),
                                            compressed_[0].data(), scratch.data(), stream()));
    compressed_.copy_first();
    synchronize(arguments_.device);
  }

  void fit_workspace() {
    std::size_t bytes = 0;
    lt_.require("planning",
                lt_.cusparseLtMatmulGetWorkspace(lt_.handle.get(), plan_.get(), &bytes));
    bytes = std::max(bytes, baseline_workspace_bytes);
    if (bytes > workspace_.span().size()) workspace_ = Buffer(arguments_.device, bytes);
  }

  // On Hopper it takes no scales from memory, so it gets fp8's as its alpha.
  [[nodiscard]] cusparseStatus_t run(auto* function, int copy) const {
    const float alpha = arguments_.total_scale;
    const float beta = arguments_.product.beta;
    cudaStream_t queue = stream();
    return function(lt_.handle.get(), plan_.get(), &alpha, compressed_[copy].data(),
                    arguments_.a[copy].data(), &beta, arguments_.d, arguments_.d, workspace_.data(),
                    &queue, 1);
  }

  const Cusparselt& lt_;
  GemmArguments arguments_;
  // Each may refer to earlier ones.
  std::shared_ptr<cusparseLtMatDescriptor_t> weight_, tokens_, result_;
  std::shared_ptr<cusparseLtMatmulDescriptor_t> desc_;
  std::shared_ptr<cusparseLtMatmulAlgSelection_t> selection_;
  std::shared_ptr<cusparseLtMatmulPlan_t> plan_;
  Replicas compressed_;
  Buffer workspace_;
};

std::string Cusparselt::version() const {
  const auto part = [&](libraryPropertyType which) {
    int number = 0;
    require("reading its version", cusparseLtGetProperty(which, &number));
    return number;
  };
  return fmt::format("{}.{}.{}", part(MAJOR_VERSION), part(MINOR_VERSION), part(PATCH_LEVEL));
}

Call Cusparselt::usual_call(const GemmArguments& arguments) const {
  const Activation activation = arguments.product.activation;
  if (activation != Activation::none && activation != Activation::relu) return {};
  try {
    return
        [plan = std::make_shared<SparsePlan>(*this, arguments)](int copy) { plan->multiply(copy); };
  } catch (const std::runtime_error& error) {
    return failing_call(error);
  }
}

}  // namespace

std::unique_ptr<Baseline> open_cusparselt() { return std::make_unique<Cusparselt>(); }

}  // namespace tilewright::cli
