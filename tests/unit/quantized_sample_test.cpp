// Weights that an earlier release stored. Never write these files again.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "../api/quantized_book.hpp"

namespace tilewright::test::packing {
namespace {

TEST(QuantizedSamples, VersionOneOpensAndMeansWhatItDid) {
  for (const quantized::Scheme& scheme : all_schemes()) {
    const std::string path = TILEWRIGHT_TEST_DATA "/quantized_v1/" + label_of(scheme) + ".bin";
    SCOPED_TRACE(path);
    Bytes bytes(std::filesystem::file_size(path));
    std::ifstream(path, std::ios::binary)
        .read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
    const quantized::Weight weight = quantized::load(bytes, host);
    const Parts parts = scrambled_parts({scheme, bf16, 10, 130});
    ASSERT_EQ(weight.shape, quantized::shape_of(parts.view()));

    std::vector<float> values(parts.codes.size());
    quantized::unpack(weight, row_major(values.data(), f32, 10, 130).on(host));
    for (int i = 0; i < std::ssize(values); ++i) {
      ASSERT_EQ(values[i], parts.value(i / 130, i % 130)) << "element " << i;
    }
  }
}

}  // namespace
}  // namespace tilewright::test::packing
