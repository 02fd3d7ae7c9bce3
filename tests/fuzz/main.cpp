// tilewright_fuzz: damaged inputs for every parser. docs/building.md describes it.
#include "fuzz/parsers.hpp"

int main(int argc, char** argv) {
  namespace test = tilewright::test;
  return test::run_campaign({argv, argv + argc}, {{"measurements", test::fuzz_measurements},
                                                  {"profiles", test::fuzz_profiles},
                                                  {"quantized", test::fuzz_quantized_weights},
                                                  {"shape-files", test::fuzz_shape_files},
                                                  {"shapes", test::fuzz_shapes},
                                                  {"weights", test::fuzz_weights}});
}
