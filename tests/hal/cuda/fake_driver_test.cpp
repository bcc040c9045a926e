// The other tests rely on the fake driver to report violations.
#include "topologies.hpp"

TEST_CASE("the fake driver detects API contract violations") {
  const Node node(load_machine("config/machines/2xl4-no-peer.yaml"));
  const auto driver = node.driver();
  const auto reports_violation = [&](CUresult result, const std::string& violation) {
    const Strings recorded = std::exchange(node->violations, {});
    return result != CUDA_SUCCESS && recorded.size() == 1 && recorded[0].ends_with(violation);
  };
  std::array<CUcontext, 2> contexts{};
  for (int gpu = 0; gpu < 2; ++gpu) driver->cuDevicePrimaryCtxRetain(&contexts[gpu], gpu);
  CUstream stream = nullptr;
  CHECK(reports_violation(driver->cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING),
                          "no context, or one that is not retained"));

  driver->cuCtxSetCurrent(contexts[0]);
  driver->cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  CHECK(reports_violation(driver->cuCtxEnablePeerAccess(contexts[1], 0), "an incapable pair"));
  CHECK(reports_violation(driver->cuCtxDisablePeerAccess(contexts[1]), "absent peer access is disabled"));

  driver->cuCtxSetCurrent(contexts[1]);
  CUevent event = nullptr;
  CUdeviceptr data = 0;
  driver->cuEventCreate(&event, 0);
  driver->cuMemAlloc(&data, 16);
  CHECK(reports_violation(driver->cuStreamQuery(stream), "another GPU's context is current"));
  CHECK(reports_violation(driver->cuEventRecord(event, stream), "on another context's stream"));
  driver->cuCtxSetCurrent(contexts[0]);
  CHECK(reports_violation(driver->cuMemcpyAsync(data, data + 8, 8, stream), "without peer access"));
  CHECK(node->list_leaks().size() == 5);

  driver->cuCtxSetCurrent(contexts[1]);
  driver->cuMemFree(data);
  CHECK(reports_violation(driver->cuMemFree(data), "freed twice, or was never allocated"));
  driver->cuEventDestroy(event);
  driver->cuStreamDestroy(stream);
  for (int gpu = 0; gpu < 2; ++gpu) driver->cuDevicePrimaryCtxRelease(gpu);
}
