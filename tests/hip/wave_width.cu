// Compiled for one target at a time, with LANES as that target's runtime reports it.
#include "embedding/wave.cuh"

static_assert(tilewright::embedding::NativeWave::width == LANES);
