#include <functional>
#include <vector>

#include "bench/gemm/measure.hpp"
#include "common/text.hpp"
#include "tilewright/sparse.hpp"

namespace tilewright::cli {
namespace {

std::size_t dense_bytes(const Product& product) {
  return static_cast<std::size_t>(product.n * product.k * size_of(product.dtype));
}

// Enough to keep all but a small weight out of the L2 cache.
int weight_copies(const Product& product, Device device) {
  return device == host ? 1 : copies_to_fill(300e6, static_cast<double>(dense_bytes(product)));
}

// `whole_call` returns once its work has ended. Every copy is written once untimed, which also
// warms up.
double median_us(int copies, Device device, const std::function<void(int)>& whole_call) {
  for (int copy = 0; copy < copies; ++copy) whole_call(copy);
  std::vector<double> samples(device == host ? 1 : thorough.replays);
  int calls = 0;
  for (double& us : samples) us = wall_us([&] { whole_call(calls++ % copies); });
  return median(samples);
}

// A zero may lose its sign, so bytes that differ are compared as values.
void require_equal(const Product& product, const Replicas& pruned, const Replicas& unpacked) {
  const std::vector<std::byte> before = pruned.read_first();
  const std::vector<std::byte> after = unpacked.read_first();
  for (std::size_t byte = 0; byte < before.size(); ++byte) {
    if (before[byte] == after[byte]) continue;
    const std::int64_t index = static_cast<std::int64_t>(byte) / size_of(product.dtype);
    const float right = element_at(before.data(), product.dtype, index);
    const float found = element_at(after.data(), product.dtype, index);
    if (found == right) continue;
    fail("{}: wrong result; element {} of the weight is unpacked as {:g}, not {:g}",
         product.label(), index, found, right);
  }
}

}  // namespace

double bytes_needed_to_pack(const Product& product, Device device) {
  // The weight is there as it was, pruned and unpacked; the check copies the last two to the host.
  const std::size_t dense_forms = device == host ? 5 : 3;
  return static_cast<double>((dense_forms * dense_bytes(product)) + product.packed_bytes()) *
         weight_copies(product, device);
}

Packing measure_packing(const Product& product, Device device) {
  const int copies = weight_copies(product, device);
  const Replicas original(device, dense_bytes(product), copies);
  const Replicas pruned(device, dense_bytes(product), copies);
  const Replicas unpacked(device, dense_bytes(product), copies);
  const Replicas storage(device, product.packed_bytes(), copies);
  fill_normal(device, original[0].data(), product.dtype, product.n * product.k, 2);
  original.copy_first();
  // No element is right by having been left alone.
  fill_normal(device, unpacked[0].data(), product.dtype, product.n * product.k, 3);

  const auto view = [&](const Replicas& weights, int copy) {
    const auto order = product.layout[1] == 'c' ? row_major : col_major;
    return order(weights[copy].data(), product.dtype, product.n, product.k).on(device);
  };
  Stream queue = stream_of(device);
  std::vector<sparse::Weight> packed(static_cast<std::size_t>(copies));
  const double prune_us = median_us(copies, device, [&](int i) {
    sparse::prune(view(original, i), view(pruned, i), queue);
    synchronize(device);
  });
  // It waits by itself.
  const double pack_us = median_us(
      copies, device, [&](int i) { packed[i] = sparse::pack(view(pruned, i), storage[i], queue); });
  const double unpack_us = median_us(copies, device, [&](int i) {
    sparse::unpack(packed[i], view(unpacked, i), queue);
    synchronize(device);
  });
  require_equal(product, pruned, unpacked);

  const auto dense = static_cast<double>(dense_bytes(product));
  const double both = dense + static_cast<double>(product.packed_bytes());
  return {product,
          {{"prune", 2 * dense, prune_us}, {"pack", both, pack_us}, {"unpack", both, unpack_us}}};
}

}  // namespace tilewright::cli
