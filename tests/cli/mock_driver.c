// Stands in for libcuda.so.1, as far as its version and cuInit. MOCK_CUDA_VERSION is as in 12080.
// A child cannot start the real driver if its parent had. It cannot start this one if its parent
// had so much as looked up cuInit, since CUDA's runtime gives up before calling it.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { success = 0, not_initialized = 3, not_found = 500 };

static pid_t started_by;

int cuDriverGetVersion(int* version) {
  *version = atoi(getenv("MOCK_CUDA_VERSION"));
  return success;
}

int cuInit(unsigned flags) {
  if (started_by == 0) started_by = getpid();
  return flags == 0 && started_by == getpid() ? success : not_initialized;
}

int cuGetProcAddress_v2(const char* name, void** function, int version, unsigned long flags,
                        int* status);

int cuGetProcAddress(const char* name, void** function, int version, unsigned long flags) {
  return cuGetProcAddress_v2(name, function, version, flags, NULL);
}

int cuGetProcAddress_v2(const char* name, void** function, int version, unsigned long flags,
                        int* status) {
  (void)flags;
  *function = NULL;
  if (strcmp(name, "cuInit") == 0) {
    *function = cuInit;
    cuInit(0);
  }
  if (strcmp(name, "cuDriverGetVersion") == 0) *function = cuDriverGetVersion;
  if (strcmp(name, "cuGetProcAddress") == 0) {
    *function = version >= 12000 ? (void*)cuGetProcAddress_v2 : (void*)cuGetProcAddress;
  }
  if (status != NULL) *status = *function == NULL;
  return *function == NULL ? not_found : success;
}
