#include "runtime/check.hpp"

#include <string>

#ifndef __HIP_PLATFORM_AMD__
#include "runtime/driver.hpp"
#endif

namespace tilewright::runtime {

#ifdef __HIP_PLATFORM_AMD__

bool is_version_mismatch(cudaError_t /*status*/) { return false; }

namespace {

std::string cause_of(cudaError_t status) { return cudaGetErrorString(status); }

}  // namespace

#else

namespace {

std::string spell(int version) { return concat("CUDA ", version / 1000, ".", version % 1000 / 10); }

std::string cause_of(cudaError_t status) {
  if (is_version_mismatch(status)) {
    return concat("this build of Tilewright is for ", spell(CUDART_VERSION),
                  ", and the driver supports only ", spell(driver_version()),
                  ": update the driver, or build with a compiler that is no newer than it");
  }
  return status == cudaErrorInsufficientDriver && driver_version() == 0
             ? "no NVIDIA driver is installed"
             : cudaGetErrorString(status);
}

}  // namespace

bool is_version_mismatch(cudaError_t status) {
  // Within a major version an older driver runs machine code, but compiles no PTX.
  const bool may_be = status == cudaErrorInsufficientDriver ||
                      status == cudaErrorCallRequiresNewerDriver ||
                      status == cudaErrorUnsupportedPtxVersion;
  return may_be && driver_version() > 0 && driver_version() < CUDART_VERSION;
}

#endif

void fail(cudaError_t status, std::string_view action) {
  const std::string cause = cause_of(status);
  cudaGetLastError();  // Reported here, so that it does not haunt a later call.
  throw Error(
      status == cudaErrorMemoryAllocation ? Error::Kind::out_of_memory : Error::Kind::device,
      concat("could not ", action, ": ", cause));
}

}  // namespace tilewright::runtime
