// Enough of libcuda.so.1 for Triton to load and launch kernels. Nothing runs: a launch goes to
// on_launch, and a tensor map holds the arguments that it was made from.
#include <stdint.h>
#include <string.h>

void (*on_launch)(const void *config, uint64_t function, void **parameters);
static uint64_t functions;

#define SUCCEEDS(name) int name() { return 0; }
#define GIVES(name, type, value) int name(type *out) { *out = value; return 0; }
SUCCEEDS(cuCtxSetCurrent) SUCCEEDS(cuCtxSetLimit) SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig) SUCCEEDS(cuModuleUnload) SUCCEEDS(cuStreamIsCapturing)
SUCCEEDS(cuGetErrorString) SUCCEEDS(cuPointerGetAttributes)
GIVES(cuCtxGetCurrent, uint64_t, 1) GIVES(cuDevicePrimaryCtxRetain, uint64_t, 1)
GIVES(cuCtxGetLimit, uint64_t, 0) GIVES(cuCtxGetDevice, int, 0) GIVES(cuDeviceGet, int, 0)
GIVES(cuDriverGetVersion, int, 13000) GIVES(cuDeviceGetAttribute, int, 227 * 1024)
GIVES(cuModuleLoadData, uint64_t, 1) GIVES(cuModuleGetFunction, uint64_t, ++functions)

int cuFuncGetAttribute(int *out, int attribute) {
  *out = attribute == 0 ? 1024 : 0;  // the most threads of a block
  return 0;
}

int cuPointerGetAttribute(uint64_t *out, int attribute, uint64_t address) {
  *out = address;
  return 0;
}

int cuTensorMapEncodeTiled(void *out, int type, uint32_t rank, uint64_t address,
                           const uint64_t *sizes, const uint64_t *strides, const uint32_t *box,
                           const uint32_t *steps, int interleave, int swizzle, int l2, int fill) {
  struct {
    uint64_t address, flags, sizes[5], strides[4];  // Triton clears a bit of the flags
    uint16_t box[5];
    uint8_t steps[5], options[6];
  } map;
  uint8_t options[] = {type, rank, interleave, swizzle, l2, fill};
  memset(&map, 0, sizeof map);
  map.address = address, map.flags = -1;
  memcpy(map.options, options, sizeof options);
  for (uint32_t i = 0; i < rank; i++) {
    map.sizes[i] = sizes[i], map.box[i] = box[i], map.steps[i] = steps[i];
    if (i) map.strides[i - 1] = strides[i - 1];
  }
  memcpy(memset(out, 0, 128), &map, sizeof map);
  return 0;
}

int cuLaunchKernelEx(const void *config, uint64_t function, void **parameters, void **extra) {
  if (on_launch) on_launch(config, function, parameters);
  return 0;
}
