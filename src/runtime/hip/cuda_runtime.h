// What a CUDA source takes for granted. The HIP build includes this first, as nvcc does.
#pragma once

// The lanes of a wave. The host's code asks the runtime, since one build has several targets.
#if !defined(__HIP_DEVICE_COMPILE__) || defined(__GFX8__) || defined(__GFX9__)
#define TILEWRIGHT_WAVE_WIDTH 64
#elif defined(__GFX10__) || defined(__GFX11__) || defined(__GFX12__)
#define TILEWRIGHT_WAVE_WIDTH 32
#else
#error "The width of this target's waves is unknown: TILEWRIGHT_HIP_TARGETS takes gfx8 to gfx12"
#endif

// Older releases of HIP's headers need this, which clang 22 has dropped.
#ifndef __AMDGCN_WAVEFRONT_SIZE
#define __AMDGCN_WAVEFRONT_SIZE TILEWRIGHT_WAVE_WIDTH
#endif

#include <cuda_runtime_api.h>
#include <hip/hip_runtime.h>

#define __CUDACC__
#ifdef __HIP_DEVICE_COMPILE__
#define __CUDA_ARCH__ 0  // Device code, with none of the features that a later number stands for.
#endif

#define __grid_constant__

// To HIP the second bound counts waves, not blocks, and AMD's GPUs have other registers to fit.
#undef __launch_bounds__
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))
