// The subcommands. Each returns the program's exit status.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "product.hpp"

namespace tilewright::cli {

/// The command line as typed. A flag that was not given is empty, or has its default.
struct Arguments {
  std::vector<std::string> shapes;
  std::string shape_file;
  std::string suite;
  Overrides overrides;
  std::string mode;
  std::string kernel;
  std::string device;
  std::string output = "tilewright.profile";
  std::string keep;
  std::string from;
  int seconds = 140;
  bool all = false;
  bool best = false;
  bool pack = false;
  bool no_peers = false;
  bool no_cusparselt = false;
  bool check_only = false;
  bool json = false;
  std::size_t given = 0;  ///< How many shapes and flags there were.
};

int run_bench(const Arguments& arguments);
int run_explain(const Arguments& arguments);
int run_kernels(const Arguments& arguments);
int run_ladder(const Arguments& arguments);
int run_tune(const Arguments& arguments);

}  // namespace tilewright::cli
