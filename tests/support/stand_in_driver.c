/* Takes the place of NVIDIA's driver: it describes the GPU that the environment names, and can run nothing. */
#include <stdlib.h>
#include <string.h>

enum { kNotSupported = 801, kMajor = 75, kMinor = 76 };

static int setting(const char* name) {
  const char* text = getenv(name);
  return text ? atoi(text) : 0;
}

int cuInit(unsigned flags) {
  if (setting("STAND_IN_STATUS") < 0) abort();
  return setting("STAND_IN_STATUS");
}

int cuDriverGetVersion(int* version) {
  *version = setting("STAND_IN_CUDA");
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = setting("STAND_IN_SM") != 0;
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}

int cuDeviceGetName(char* name, int room, int device) {
  strncpy(name, "Stand-in", room);
  return 0;
}

int cuDeviceGetAttribute(int* value, int which, int device) {
  const div_t capability = div(setting("STAND_IN_SM"), 10);
  *value = which == kMajor ? capability.quot : which == kMinor ? capability.rem : 0;
  return 0;
}

static int refuse(void) { return kNotSupported; }

/* The CUDA runtime finds every other function through this one. */
int cuGetProcAddress_v2(const char* name, void** found, int version, unsigned long long flags, int* status) {
#define OFFER(function) if (strcmp(name, #function) == 0) *found = (void*)function
  *found = (void*)refuse;
  OFFER(cuInit);
  OFFER(cuDriverGetVersion);
  OFFER(cuDeviceGetCount);
  OFFER(cuDeviceGet);
  OFFER(cuDeviceGetAttribute);
  if (strcmp(name, "cuGetProcAddress") == 0) *found = (void*)cuGetProcAddress_v2;
  if (status) *status = 0;
  return 0;
}
