// The functions of `tw.quantized` that make a weight, and take one apart.
//
// A scheme is the tuple `tilewright._weight.Scheme`. `allocate(size)` gives an empty weight.
#pragma once

#include "arguments.hpp"
#include "tilewright/scheme.hpp"
#include "weight.hpp"

namespace tilewright::python {

[[nodiscard]] quantized::Scheme to_scheme(PyObject* scheme);

[[nodiscard]] Object describe_scheme(const OneArray& arguments);

/// G, the scales in each row.
[[nodiscard]] Object count_groups(const OneArray& arguments);

struct QuantizeWeightArguments : Arguments {
  PyObject* weight = required<"weight">();
  PyObject* scheme = required<"scheme">();
  PyObject* allocate = required<"allocate">();
};

[[nodiscard]] Object quantize_weight(const QuantizeWeightArguments& arguments);

/// Each array is a vector of bytes, or `None`. The caller has checked their types and sizes.
struct CodesArguments : Arguments {
  PyObject* codes = required<"codes">();
  PyObject* scales = required<"scales">();
  PyObject* zero_points = required<"zero_points">();
  PyObject* g_idx = required<"g_idx">();
  PyObject* global_scale = required<"global_scale">();
  PyObject* group_count = required<"group_count">();
};

struct PackCodesArguments : CodesArguments {
  PyObject* scheme = required<"scheme">();
  PyObject* dtype = required<"dtype">();
  PyObject* shape = required<"shape">();
  PyObject* allocate = required<"allocate">();
};

[[nodiscard]] Object pack_codes(const PackCodesArguments& arguments);

struct UnpackCodesArguments : CodesArguments {
  PyObject* weight = required<"weight">();
};

[[nodiscard]] Object unpack_codes(const UnpackCodesArguments& arguments);

}  // namespace tilewright::python
