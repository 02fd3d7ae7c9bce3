#include "gemm/wgmma/kernel.cuh"

namespace tilewright::wgmma {

template runtime::Kernel<Params> kernel_for<Math::f16_sums>(const Config&);
template runtime::Kernel<Params> kernel_for<Math::tf32>(const Config&);
template runtime::Kernel<Params> kernel_for<Math::fp8>(const Config&);

}  // namespace tilewright::wgmma
