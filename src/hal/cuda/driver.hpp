#pragma once

#define CUDA_ENABLE_DEPRECATED  // The shared memory bank size is deprecated, but older GPUs still have it.
#include <cuda.h>

#include <memory>

// Every driver function that Gantry calls. cuda.h's macros map each name to its current version.
// clang-format off
#define GANTRY_CUDA_FUNCTIONS(X) \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString) \
  X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetUuid) X(cuDeviceGetPCIBusId) \
  X(cuDeviceGetAttribute) X(cuDeviceTotalMem) X(cuDeviceCanAccessPeer) X(cuDeviceGetP2PAttribute) \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuDevicePrimaryCtxGetState) \
  X(cuDevicePrimaryCtxSetFlags) X(cuCtxGetCurrent) X(cuCtxSetCurrent) X(cuCtxGetLimit) X(cuCtxSetLimit) \
  X(cuCtxGetCacheConfig) X(cuCtxSetCacheConfig) X(cuCtxGetSharedMemConfig) X(cuCtxSetSharedMemConfig) \
  X(cuDevicePrimaryCtxReset) X(cuCtxSynchronize_v2) X(cuCtxResetPersistingL2Cache) X(cuMemGetInfo) \
  X(cuDeviceGetTexture1DLinearMaxWidth) X(cuFlushGPUDirectRDMAWrites) \
  X(cuDeviceGetDefaultMemPool) X(cuDeviceGetMemPool) X(cuDeviceSetMemPool) \
  X(cuDeviceGetGraphMemAttribute) X(cuDeviceSetGraphMemAttribute) X(cuDeviceGraphMemTrim) \
  X(cuKernelSetAttribute) X(cuLaunchKernelEx) X(cuOccupancyMaxActiveBlocksPerMultiprocessor) \
  X(cuOccupancyMaxActiveClusters) \
  X(cuPointerGetAttributes) X(cuMemPoolGetAccess) X(cuMemGetAccess) X(cuMemGetAddressRange) \
  X(cuMemRetainAllocationHandle) X(cuMemRelease) X(cuStreamIsCapturing) \
  X(cuCtxEnablePeerAccess) X(cuCtxDisablePeerAccess) X(cuStreamCreate) \
  X(cuDeviceGetDevResource) X(cuDevSmResourceSplitByCount) X(cuDevResourceGenerateDesc) \
  X(cuGreenCtxCreate) X(cuGreenCtxDestroy) X(cuGreenCtxStreamCreate) X(cuCtxFromGreenCtx) \
  X(cuCtxGetStreamPriorityRange) X(cuStreamCreateWithPriority) X(cuStreamGetPriority) X(cuStreamDestroy) \
  X(cuStreamQuery) X(cuStreamSynchronize) X(cuStreamWaitEvent) X(cuStreamWriteValue64) \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) X(cuThreadExchangeStreamCaptureMode) \
  X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) \
  X(cuMemPoolCreate) X(cuMemPoolDestroy) X(cuMemPoolSetAttribute) X(cuMemPoolGetAttribute) \
  X(cuMemPoolSetAccess) X(cuMemPoolTrimTo) X(cuMemAllocFromPoolAsync) X(cuMemFreeAsync) \
  X(cuMemcpyAsync) X(cuMemcpyPeerAsync) X(cuMemcpy2DAsync) X(cuMemsetD8Async) \
  X(cuLibraryLoadData) X(cuLibraryUnload) X(cuLibraryGetKernel) X(cuKernelGetFunction) \
  X(cuKernelGetParamInfo) X(cuLibraryGetModule) X(cuFuncLoad) X(cuFuncGetAttribute) X(cuFuncGetName) \
  X(cuLaunchKernel) X(cuGraphCreate) X(cuGraphDestroy) X(cuGraphAddKernelNode) \
  X(cuGraphKernelNodeSetAttribute) X(cuGraphInstantiate) X(cuGraphLaunch) X(cuGraphExecDestroy) \
  X(cuGraphExecKernelNodeSetParams) X(cuGraphAddDependencies)
// clang-format on

namespace gantry::hal::cuda {

/// The CUDA driver as a function table, so that applications start without a driver and tests can use a fake.
/// A function that an old driver lacks is null.
struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define GANTRY_MEMBER(name) decltype(&::name) name = nullptr;
  GANTRY_CUDA_FUNCTIONS(GANTRY_MEMBER)
#undef GANTRY_MEMBER
};

/// The installed driver, or null if there is none. It does not call `cuInit`.
std::shared_ptr<const Driver> load_driver();

}  // namespace gantry::hal::cuda
