// The command line's parsers.
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

#include "api/internal.hpp"
#include "common/product.hpp"
#include "fuzz/mutate.hpp"
#include "fuzz/parsers.hpp"
#include "tilewright/error.hpp"
#include "tune/measurements.hpp"

namespace tilewright::test {
namespace {

using cli::UsageError;

const std::vector<std::string> product_words{
    "f16", "FP16",    "bfloat16", "f32",  "fp8",       "rc",     "CR",
    "cc",  "x",       "×",        "tf32", "invariant", "2:4",    "acc=f16",
    "of",  "out=f32", "beta=0.5", "bias", "gelu",      "chained"};

/// A file in memory, for a parser that takes a path.
class MemoryFile {
 public:
  explicit MemoryFile(const std::string& bytes) : descriptor_(memfd_create("input", 0)) {
    expect(write(descriptor_, bytes.data(), bytes.size()) == std::ssize(bytes),
           "the input can be written");
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  [[nodiscard]] std::string path() const { return concat("/proc/self/fd/", descriptor_); }

 private:
  int descriptor_;
};

void expect_sound(const cli::Product& product) {
  const std::string label = product.label();
  expect(cli::parse_label(label).label() == label, label + " reads back");
  expect(product.inputs() > 0 && product.outputs() > 0, label + " has elements");
}

/// The library may refuse the product, but its selector must not overflow or divide by zero.
void expect_plan(const cli::Product& product, std::string_view device) {
  try {
    for (const Candidate& candidate : explain(product.query(device)).candidates) {
      if (std::isfinite(candidate.predicted_us) && candidate.predicted_us > 0) continue;
      expect(false, concat(candidate.kernel, " has a time on ", device));
    }
    expect(product.bytes() > 0 && product.flops() > 0, "a product has bytes and flops");
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::invalid_argument) throw;
  }
}

/// The first lines of real measurements, with a few timings on each.
std::string short_measurements() {
  std::istringstream file(sample_file("h100_measurements.txt"));
  std::string text;
  std::string line;
  for (int lines = 0; lines < 14 && std::getline(file, line); ++lines) {
    text += line.substr(0, line.find(' ', 100)) + '\n';
  }
  return text +
         "pinned 8 of 64x64x64 f32 cr tf32 | wgmma_tf32_128x128x32=4 gone=1e3  # A comment.\n"
         "fitted 9x512x640 bf16 rc int4 group=64 scales=f32 zero_points act_order | general=9\n"
         "pinned 16x512x4096 f16 rc acc=f16 2:4 | skinny_tma_sparse_16x48x128=5.5\nend\n";
}

}  // namespace

Subject fuzz_shapes() {
  const Corpus shapes{{"16x4096x4096", "1X1X1", "64×1536×14688"}, product_words};
  const Corpus labels{{"2752x16x4096 bf16 rc", "8 of 64x64x64 f32 cr tf32 invariant",
                       "16x512x4096 f16 rr acc=f16 2:4", "3 of 129x255x1 e4m3 cc",
                       "9x8x7 bf16 rc out=f32 beta=-0.5 bias silu"},
                      product_words};
  return {[=](Case& call) {
    const bool is_label = call.dice.percent(70);
    const std::string text = mutated(is_label ? labels : shapes, call.dice);
    call.note(escaped(text));
    const auto product = accepted<UsageError>(
        call, "", [&] { return is_label ? cli::parse_label(text) : cli::parse_shape(text, {}); });
    if (!product) return;
    expect_sound(*product);
    expect_plan(*product, call.dice.one_of({"h100", "h100", "a100", "rtx4090", "cpu"}));
  }};
}

Subject fuzz_shape_files() {
  Corpus corpus{{"m,n,k\n2,3,1024\n5,6,7\n",
                 "Our layers\r\n\r\nlayer;M;N;K;dtype;layout;batch\r\n"
                 "up;16;4 096;1024,0;bf16;rr;8\r\n#2;1;2;3\r\nTotal;17;4098;1027\r\n",
                 "# k,note,m,n\n\"1,024\",\"a, \"\"b\"\"\nc\",2.0,3\n# A comment\n7,5\" disk,5,6",
                 "\uFEFFm\tn\tk\tdtype\r1.6E+01\t2e0\t3\tfp8"},
                product_words};
  corpus.words.insert(corpus.words.end(), {"\"\"", "# ", "|", "1.024", "\u00A0", "E+", "sep=;"});
  return {[=](Case& call) {
    const std::string text = mutated(corpus, call.dice);
    call.note(escaped(text));
    const MemoryFile file(text);
    const auto products = accepted<UsageError>(
        call, file.path(), [&] { return cli::read_shape_file(file.path(), {}); });
    if (!products) return;
    expect(!products->empty(), "a file has a shape");
    for (const cli::Product& product : *products) expect_sound(product);
  }};
}

Subject fuzz_measurements() {
  Corpus corpus{{short_measurements()}, product_words};
  corpus.words.insert(corpus.words.end(), {"fitted", "held_out", "pinned", "end", "|", "pin"});
  return {[=](Case& call) {
    const std::string text = mutated(corpus, call.dice);
    call.note(escaped(text));
    const auto found =
        accepted<UsageError>(call, "line ", [&] { return cli::parse_measurements(text); });
    if (!found) return;
    const std::string saved = cli::spell_measurements(*found);
    expect(cli::spell_measurements(cli::parse_measurements(saved)) == saved, "they read back");

    // A fit takes as long as thousands of calls, so these products are only scored and pinned.
    const auto scored = found->with_role(cli::Role::held_out);
    const auto pinned = found->with_role(cli::Role::pinned);
    const auto tuning = accepted<Error>(call, "header of the measurements, line ",
                                        [&] { return cli::tune(found->gpu, {}, scored, pinned); });
    expect(!tuning || std::isfinite(tuning->held_out.mean_share), "a profile has a score");
  }};
}

}  // namespace tilewright::test
