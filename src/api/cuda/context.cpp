// A GPU's CUDA context: making it current, its flags, synchronization and destruction.
#include "api/cuda/device_context_ref.hpp"

#include <format>

namespace gantry {
namespace {

using detail::DeviceContextRef;
using hal::cuda::Driver;

bool is_real_gpu(const detail::DeviceState& device) {
  return device.endpoint->gpu && !device.topology.simulated;
}

// Not cached, because external CUDA code may change it at any time.
CUcontext get_current_context(const Driver& driver) {
  CUcontext context = nullptr;
  driver.cuCtxGetCurrent(&context);
  return context;
}

std::vector<Device> get_same_gpu_devices(const Device& device) {
  std::vector<Device> devices;
  for (detail::DeviceState& each : device.state()->topology.devices) {
    if (each.endpoint->gpu == device.gpu()) devices.emplace_back(each.topology.share(each));
  }
  return devices;
}

}  // namespace

Cuda Device::cuda() const {
  if (!is_real_gpu(*state_))
    throw Error(errc::unsupported, name() + " is simulated or a CPU, so it has no CUDA");
  return Cuda(*this);
}

void Device::prepare_thread() const {
  if (!is_real_gpu(*state_)) return;
  cuda().make_current();
  detail::set_thread_affinity(detail::get_usable_cpus(state_->topology.plan.machine.gpus[*gpu()].cpus));
}

CurrentScope::CurrentScope(std::shared_ptr<const Driver> driver, CUcontext context)
    : driver_(std::move(driver)), previous_(get_current_context(*driver_)) {
  if (previous_ != context) driver_->cuCtxSetCurrent(context);
}

CurrentScope::~CurrentScope() {
  if (get_current_context(*driver_) != previous_) driver_->cuCtxSetCurrent(previous_);
}

void Cuda::make_current() const {
  const DeviceContextRef gpu(device_);
  const hal::cuda::Context& context = *gpu;
  if (get_current_context(context.driver()) != context.handle())
    context.check(context.driver().cuCtxSetCurrent(context.handle()), "be made current");
}

CurrentScope Cuda::use() const {
  const DeviceContextRef gpu(device_);
  return CurrentScope(gpu->shared_driver(), gpu->handle());
}

bool Cuda::is_current() const {
  const DeviceContextRef gpu(device_);
  return get_current_context(gpu->driver()) == gpu->handle();
}

ContextFlags Cuda::flags() const { return {device_.settings().schedule.value_or(Schedule::automatic)}; }

void Cuda::set_flags(const ContextFlags& flags) const {
  if (!flags.map_host) throw Error(errc::unsupported, "CUDA always maps pinned host memory");
  if (!flags.keep_local_memory)
    throw Error(errc::unsupported, "CUDA always keeps the local memory that it has grown");
  device_.configure({.schedule = flags.schedule});
}

void Cuda::synchronize() const {
  std::vector<Future> submitted;
  for (const Device& device : get_same_gpu_devices(device_)) submitted.push_back(device.done());
  error_code failure;  // Ignored: the work's own futures report it, and the driver may repeat it below.
  when_all(submitted).wait(failure);
  const DeviceContextRef gpu(device_);
  gpu.call("synchronize its context", &Driver::cuCtxSynchronize_v2, gpu->handle());
}

void Cuda::destroy_context(Duration grace) const {
  const auto reject = [this](errc code, const char* reason) {
    throw Error(code, std::format("cannot destroy the context of {}: {}", device_.name(), reason));
  };
  if (detail::get_thread_role() != detail::ThreadRole::application)
    reject(errc::would_deadlock, "the calling thread is one of Gantry's, which this call joins");

  // The copy retains the primary context after closing, since the driver may reject a new retain after a
  // fault.
  const hal::cuda::Context context = *DeviceContextRef(device_);
  constexpr const char* in_use_reason =
      "another topology, a buffer of one, or a call on another thread still uses it";
  if (context.get_retain_count() > 1) reject(errc::busy, in_use_reason);

  if (device_.state()->topology.close(grace))
    reject(errc::timed_out, "the topology is closed, but its work still runs");
  for (const Device& device : get_same_gpu_devices(device_)) {
    for (const auto& pool : device.state()->pools) pool->abandon();
    device.state()->endpoint->pinned_pool->abandon();
  }
  if (!context.destroy()) reject(errc::busy, in_use_reason);
}

}  // namespace gantry
