// What each folder of kernels offers. catalog.cpp lists them.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/message.hpp"
#include "runtime/entry_point.hpp"
#include "select/family.hpp"

namespace tilewright {

/// As in "wgmma_sparse_fp8".
[[nodiscard]] inline std::string family_name(std::string_view design, const Format& format,
                                             DType dtype = f16) {
  return concat(design, format.name.empty() ? "" : "_", format.name,
                dtype == e4m3  ? "_fp8"
                : dtype == f32 ? "_tf32"
                               : "");
}

/// The types of a family that is compiled for one size of type.
[[nodiscard]] inline std::vector<DType> dtypes_like(DType dtype) {
  return size_of(dtype) == 2 ? std::vector{f16, bf16} : std::vector{dtype};
}

// Each adds its families for a weight in this format.

namespace sm90_skinny {
void add_families(Families& all, const Format& format);
}
namespace sm80_skinny {
void add_families(Families& all, const Format& format);
}
namespace sm90_tiled {
void add_families(Families& all, const Format& format);
}
namespace sm80_tiled {
void add_families(Families& all, const Format& format);
}
namespace simt {
void add_families(Families& all, const Format& format);
}
namespace simt_sliced {
void add_families(Families& all, const Format& format);
}
namespace tiny {
void add_families(Families& all, const Format& format);
}

// These take every format.

namespace generic {
void add_family(Families& all);
}
namespace cpu {
void add_family(Families& all);
}

/// The kernels that add the partial sums of split-K and stream-K.
[[nodiscard]] std::vector<EntryPoint> reduction_entry_points();

}  // namespace tilewright
