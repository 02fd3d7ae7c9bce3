// All that the command line and the Python package use beyond the public interface. This header is
// not installed, and nothing in it is promised to other programs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.hpp"
#include "core/integer.hpp"
#include "core/message.hpp"
#include "core/overlap.hpp"
#include "core/spelling.hpp"
#include "gpu/entry_point.hpp"
#include "tilewright/embedding.hpp"
#include "tilewright/explain.hpp"
#include "tilewright/export.hpp"
#include "tilewright/matmul.hpp"
#include "tilewright/sparse.hpp"
#include "tilewright/view.hpp"

/// Products for a caller with its own allocator. Asking for the workspace first would check and
/// plan every call twice, though most need none.
namespace tilewright::attempt {

// Each runs the product and returns 0, or only returns the size of the workspace that it lacks.

[[nodiscard]] TILEWRIGHT_API std::size_t matmul(const Matrix& a, const Matrix& b, const Matrix& d,
                                                const Options& options);
[[nodiscard]] TILEWRIGHT_API std::size_t linear(const Matrix& x, const Matrix& weight,
                                                const Matrix& y, const Options& options);
[[nodiscard]] TILEWRIGHT_API std::size_t linear(const Matrix& x, const sparse::Weight& weight,
                                                const Matrix& y, const Options& options);

}  // namespace tilewright::attempt

namespace tilewright::embedding {

/// As `row_bytes`, without the padding: FBGEMM pads a row for a GPU, and not for a CPU.
[[nodiscard]] TILEWRIGHT_API std::int64_t unpadded_row_bytes(Format format, std::int64_t dim);

}  // namespace tilewright::embedding

namespace tilewright::inspect {

/// One GPU configuration of the catalog. Tiles are those of the problem as its kernel sees it, in
/// which a skinny side is M.
struct Kernel {
  std::string name;
  std::string family;
  std::vector<DType> dtypes;
  std::string architectures;  ///< For people, such as "sm_80+".
  int min_m = 1;              ///< The configuration runs M from `min_m`...
  std::optional<int> max_m;   ///< ...to `max_m`, if it has a limit.
  int tile_m = 0;
  int tile_n = 0;
  int tile_k = 0;
  int stages = 0;
  int split = 0;  ///< Blocks that share one tile's K. A split needs at least that many K tiles.
  int threads = 0;
  int shared_bytes = 0;
  bool needs_b_along_k = false;  ///< B is repacked even if it is aligned across K.
  bool stream_k = false;
  int cluster_m = 1;
  int cluster_n = 1;
  bool rounds_to_tf32 = false;
  bool takes_dense = true;
  bool takes_sparse = false;
  bool weight_is_m = false;  ///< Its M runs over a 2:4 weight's rows, and its N over the tokens.
};

[[nodiscard]] TILEWRIGHT_API std::vector<Kernel> kernels();

/// Registers a thread of this configuration on the current GPU; nothing if it cannot run there.
[[nodiscard]] TILEWRIGHT_API std::optional<int> registers(std::string_view kernel);

/// All its resources, likewise.
[[nodiscard]] TILEWRIGHT_API std::optional<Resources> resources(std::string_view kernel);

/// A kernel outside the catalog.
struct OtherKernel {
  std::string name;
  std::string_view group;
  int threads = 0;
  std::optional<Resources> resources;  ///< On the current GPU, if it can run there.
};

/// Those of embeddings, repacking, partial sums and the passes over a 2:4 weight, by group.
[[nodiscard]] TILEWRIGHT_API std::vector<OtherKernel> other_kernels();

/// Datasheet limits.
struct Limits {
  std::string name;
  double memory_gb_per_s = 0;
  double tensor_tflops = 0;  ///< Dense, 16-bit inputs, f32 accumulation.
  double f32_tflops = 0;
};

/// The current GPU's limits; nothing if there is no usable GPU.
[[nodiscard]] TILEWRIGHT_API std::optional<Limits> gpu_limits();

/// Each call chooses the product's kernel as `matmul` does, through the calling thread's cache, and
/// gives the predicted time. The checks and the canonical form are done beforehand.
[[nodiscard]] TILEWRIGHT_API std::function<double()> decision(const Query& query);

/// A number that is unique to the capture that `stream` is in, if it is in one.
[[nodiscard]] TILEWRIGHT_API std::optional<std::uint64_t> capture_of(int device, Stream stream);

/// The graph that `stream` is capturing, and all that is made from it, become owners of `object`.
/// The last of them lets go on a thread of CUDA's, where no CUDA call may be made.
TILEWRIGHT_API void share_with_graph(int device, Stream stream, std::shared_ptr<void> object);

struct Timing {
  std::string kernel;
  double us = 0;
};

struct Measured {
  Query query;  ///< Its device is ignored.
  std::vector<Timing> timings;
};

/// How well a profile chooses among the timed kernels of some products.
struct Accuracy {
  int products = 0;         ///< That had a usable timing. The rest is 0 if none did.
  double mean_share = 0;    ///< The best time over that of the choice: the geometric mean...
  double worst_share = 0;   ///< ...and the least.
  double median_error = 0;  ///< Of the choice's predicted time, as a share of its measured one.
};

struct Tuning {
  std::string profile;  ///< The text of the file.
  Accuracy fitted;      ///< Both are of the model alone, without the pins.
  Accuracy held_out;
  int unknown_kernels = 0;  ///< Timings skipped: the kernel is gone, or now refuses the product.
  int pins = 0;             ///< From these measurements.
  int kept_pins = 0;        ///< From the previous profile.
  std::vector<std::string> overruling{};  ///< The user's pins for products that were also measured.
  bool continues_previous = false;        ///< That was a sound profile of this GPU.
};

/// The current GPU's properties, as the first lines of a profile have them. Throws without a GPU.
[[nodiscard]] TILEWRIGHT_API std::string describe_gpu();

/// Fits a profile for `gpu`, which is from `describe_gpu`, and pins the fastest kernel of each of
/// `pinned`. It keeps the pins and comments of `previous`, the text that it is to replace. It needs
/// no GPU, and its result depends on its arguments alone.
[[nodiscard]] TILEWRIGHT_API Tuning tune(std::string_view gpu, std::span<const Measured> fitted,
                                         std::span<const Measured> held_out,
                                         std::span<const Measured> pinned,
                                         std::string_view previous = {});

}  // namespace tilewright::inspect
