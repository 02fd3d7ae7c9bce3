#include "embedding/access.hpp"

#include <algorithm>

namespace tilewright::embedding {
namespace {

bool can_read(const Access& access, const Rows& rows) {
  const RowLayout& layout = rows.layout;
  if (access.item_bits != layout.item_bits || access.dtype != layout.dtype) return false;
  const int load_bytes = layout.bytes_of(access.items);
  if (load_bytes == layout.bytes_of(1)) return true;
  // This aligns a quantised row's scale too.
  return rows.dim % access.items == 0 &&
         (reinterpret_cast<std::uintptr_t>(rows.data) | rows.stride) % load_bytes == 0;
}

int access_for(const Rows& rows) {
  const auto* access =
      std::ranges::find_if(accesses, [&](const Access& each) { return can_read(each, rows); });
  return static_cast<int>(access - accesses.begin());
}

}  // namespace

Source::Source(const Feature& feature)
    : items(feature.rows.count == 0 ? nullptr : feature.rows.data + feature.rows.layout.items_at),
      rows(feature.rows.count),
      stride(feature.rows.stride),
      padding(feature.padding),
      bytes(feature.rows.layout.bytes_of(feature.rows.dim)),
      scale_at(feature.rows.layout.scale_at - feature.rows.layout.items_at),
      access(access_for(feature.rows)),
      lanes(ceil_div(feature.rows.dim, accesses.at(access).share())),
      dim(feature.rows.dim),
      column(feature.column) {}

Sources::Sources(std::span<const Feature> features) : all(features.begin(), features.end()) {
  for (const Source& source : all) {
    lanes_before.push_back(lanes_before.back() + source.lanes.value());
    are_vectors &= accesses.at(source.access).is_vector();
    have_padding |= source.padding != no_row;
    most_lanes = std::max(most_lanes, source.lanes.value());
  }
}

}  // namespace tilewright::embedding
