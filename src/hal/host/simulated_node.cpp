#include "hal/host/simulated_node.hpp"

#include "hal/host/model.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <format>

namespace gantry::hal::host {
namespace {

/// From this size, memory is mapped but not committed, so that a laptop can simulate an 80 GiB GPU.
constexpr std::size_t lazy_commit_threshold = std::size_t{16} << 20;

std::byte* allocate_host_memory(std::size_t bytes) {
  if (bytes >= lazy_commit_threshold) {
    void* data =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return data == MAP_FAILED ? nullptr : static_cast<std::byte*>(data);
  }
  void* data = nullptr;
  if (posix_memalign(&data, 256, bytes) != 0) return nullptr;
  // Newly allocated GPU memory is not zeroed either.
  return static_cast<std::byte*>(std::memset(data, 0xcd, std::min<std::size_t>(bytes, 64 << 10)));
}

ContextSettings get_default_settings(const PhysicalDevice& gpu) {
  ContextSettings settings{Cache::none,
                           Schedule::automatic,
                           {{Limit::stack, 1024},
                            {Limit::malloc_heap, 8 << 20},
                            {Limit::printf_fifo, 1 << 20},
                            {Limit::persisting_l2, 0},
                            {Limit::l2_fetch, 64},
                            {Limit::pending_launches, 2048},
                            {Limit::shared_bank, 4}}};
  if (gpu.compute.value_or(Version{}) < Version{9}) settings.limits[Limit::sync_depth] = 2;
  return settings;
}

}  // namespace

SimulatedNode::SimulatedNode(Machine machine) : machine_(std::move(machine)), gpus_(1) {
  for (const PhysicalDevice& description : machine_.gpus) {
    Gpu& gpu = gpus_.emplace_back();
    gpu.free = description.free_memory.value_or(description.memory.value_or(gpu.free));
    gpu.total = description.memory.value_or(gpu.free);
    gpu.settings = get_default_settings(description);
  }
}

std::byte* SimulatedNode::allocate(int gpu, std::size_t bytes) {
  std::byte* data = allocate_host_memory(bytes);
  const std::scoped_lock lock(mutex_);
  if (data != nullptr) allocations_[data] = {bytes, gpu};
  return data;
}

void SimulatedNode::free(std::byte* data, std::size_t bytes) noexcept {
  {
    const std::scoped_lock lock(mutex_);
    allocations_.erase(data);
  }
  if (bytes >= lazy_commit_threshold) {
    munmap(data, bytes);
  } else {
    std::free(data);
  }
}

bool SimulatedNode::account_memory(int gpu, std::int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (std::cmp_greater(bytes, get_gpu(gpu).free)) return false;
  get_gpu(gpu).free -= bytes;
  return true;
}

MemorySizes SimulatedNode::get_memory_sizes(int gpu) const {
  const auto bytes = [](int pages) {
    return static_cast<std::uint64_t>(sysconf(pages) * sysconf(_SC_PAGESIZE));
  };
  if (gpu == no_gpu) return {bytes(_SC_PHYS_PAGES), bytes(_SC_AVPHYS_PAGES)};
  check(gpu);
  const std::scoped_lock lock(mutex_);
  return {get_gpu(gpu).total, get_gpu(gpu).free};
}

int SimulatedNode::find_owner(const std::byte* data) const {
  const auto after = allocations_.upper_bound(data);
  if (after == allocations_.begin()) return no_gpu;
  const auto& [start, allocation] = *std::prev(after);
  return std::less{}(data, start + allocation.bytes) ? allocation.gpu : no_gpu;
}

double SimulatedNode::get_non_peer_bandwidth(int gpu, int other) const {
  const std::set<GpuFault>& faults = get_gpu(gpu).faults;
  const PhysicalDevice& description = machine_.gpus[gpu];
  if (other == gpu) return get_memory_bandwidth(description) / (faults.contains(GpuFault::throttle) ? 20 : 2);
  if (faults.contains(GpuFault::pcie))
    return get_host_bandwidth({.pcie_gen = 1, .pcie_width = description.pcie_width});
  return get_host_bandwidth(description);
}

void SimulatedNode::transfer(int gpu, const Copy& copy, CopyMethod method) {
  bool is_delivered = true;
  bool is_corrupted = false;
  if (gpu != no_gpu) {
    std::unique_lock lock(mutex_);
    const int source = find_owner(copy.from);
    const int other = source != gpu ? source : find_owner(copy.to);
    double bandwidth = get_non_peer_bandwidth(gpu, other);
    if (other != gpu && other != no_gpu && get_gpu(gpu).peers.contains(other)) {
      const LinkFaults& faults = links_[{gpu, other}];
      faults_changed_.wait(lock, [&] { return !faults.contains(LinkFault::hang) || get_gpu(gpu).is_lost; });
      const bool is_kernel_copy = method == CopyMethod::kernel;
      is_delivered = !get_gpu(gpu).is_lost && !faults.contains(LinkFault::drop) &&
                     (!is_kernel_copy || source != gpu || !faults.contains(LinkFault::miswrite));
      is_corrupted = is_kernel_copy && source != gpu && faults.contains(LinkFault::misread);
      bandwidth = get_link_bandwidth(machine_, gpu, other) / (faults.contains(LinkFault::slow) ? 10 : 1);
    }
    if (get_gpu(gpu).faults.contains(GpuFault::intruder)) bandwidth /= 10;
    get_gpu(gpu).is_pcie_active |= other == no_gpu;
    get_gpu(gpu).modelled_time += static_cast<double>(copy.bytes * copy.rows) / bandwidth;
  }
  for (std::size_t row = 0; row < copy.rows && is_delivered; ++row) {
    std::memcpy(copy.to + row * copy.to_pitch, copy.from + row * copy.from_pitch, copy.bytes);
  }
  if (is_corrupted && copy.bytes > 0) copy.to[copy.bytes - 1] ^= std::byte{1};
}

double SimulatedNode::get_modelled_time(int gpu) const {
  const std::scoped_lock lock(mutex_);
  return get_gpu(gpu).modelled_time;
}

GpuReading SimulatedNode::read_gpu(int gpu) {
  const std::scoped_lock lock(mutex_);
  const PhysicalDevice& description = machine_.gpus.at(gpu);
  GpuReading reading{description.pcie_gen, description.pcie_width, description.processes,
                     get_memory_bandwidth(description)};
  const bool was_active = std::exchange(get_gpu(gpu).is_pcie_active, false);
  if ((reading.pcie_gen && !was_active) || get_gpu(gpu).faults.contains(GpuFault::pcie)) reading.pcie_gen = 1;
  if (get_gpu(gpu).faults.contains(GpuFault::intruder)) reading.processes = reading.processes.value_or(0) + 1;
  return reading;
}

ContextSettings SimulatedNode::get_settings(int gpu) const {
  const std::scoped_lock lock(mutex_);
  return get_gpu(gpu).settings;
}

void SimulatedNode::apply_settings(int gpu, const ContextSettings& settings) {
  const std::scoped_lock lock(mutex_);
  ContextSettings& current = get_gpu(gpu).settings;
  if (settings.cache) current.cache = settings.cache;
  if (settings.schedule) current.schedule = settings.schedule;
  for (const auto& [limit, value] : settings.limits) {
    if (!current.limits.contains(limit))
      throw Error(errc::unsupported, std::format("GPU {} has no such limit", gpu));
    // As on hardware, the stack is rounded up and the bank size is fixed.
    if (limit != Limit::shared_bank)
      current.limits[limit] = limit == Limit::stack ? (value + 15) / 16 * 16 : value;
  }
}

bool SimulatedNode::set_peer_access(int gpu, int peer, bool enable) {
  std::unique_lock lock(mutex_);
  std::set<int>& peers = get_gpu(gpu).peers;
  if (!enable) return peers.erase(peer) > 0;
  const LinkFaults& faults = links_[{gpu, peer}];
  if (faults.contains(LinkFault::crash)) raise(SIGKILL);
  faults_changed_.wait(lock, [&] { return !faults.contains(LinkFault::stall); });
  if (peers.contains(peer)) return false;
  if (machine_.connection(gpu, peer).peer_access == false) {
    throw Error(errc::unsupported, std::format("GPU {} has no peer access to GPU {}", gpu, peer));
  }
  if (peers.size() == 8 && machine_.gpus[gpu].switch_nvlinks == 0) {
    throw Error(errc::too_many_peers, std::format("GPU {} has no peer mapping left for GPU {}", gpu, peer));
  }
  return peers.insert(peer).second;
}

void SimulatedNode::validate_gpu_index(int gpu) const {
  if (gpu < 0 || std::cmp_greater_equal(gpu, machine_.gpus.size())) {
    throw Error(errc::invalid_argument,
                std::format("Simulation: GPU index {} is out of range for a GPU count of {}", gpu,
                            machine_.gpus.size()));
  }
}

void SimulatedNode::change_link(int from, int to, const std::function<void(LinkFaults&)>& change) {
  validate_gpu_index(from);
  validate_gpu_index(to);
  if (from == to)
    throw Error(errc::invalid_argument,
                std::format("Simulation: from and to are both GPU {}, and must differ", from));
  const std::scoped_lock lock(mutex_);
  change(links_[{from, to}]);
  faults_changed_.notify_all();
}

void SimulatedNode::release_hangs() {
  const std::scoped_lock lock(mutex_);
  for (auto& [pair, faults] : links_) faults.erase(LinkFault::hang);
  faults_changed_.notify_all();
}

bool SimulatedNode::has_fault(int gpu, GpuFault fault) const {
  const std::scoped_lock lock(mutex_);
  return get_gpu(gpu).faults.contains(fault);
}

bool SimulatedNode::has_fault(int gpu, const void* data, LinkFault fault) {
  const std::scoped_lock lock(mutex_);
  return links_[{gpu, find_owner(static_cast<const std::byte*>(data))}].contains(fault);
}

void SimulatedNode::inject(GpuFault fault, int gpu) {
  validate_gpu_index(gpu);
  const std::scoped_lock lock(mutex_);
  get_gpu(gpu).faults.insert(fault);
  if (fault != GpuFault::lost) return;
  get_gpu(gpu).is_lost = true;
  faults_changed_.notify_all();
  notify_if_lost(gpu);
}

void SimulatedNode::notify_if_lost(int gpu) {
  if (!get_gpu(gpu).is_lost || get_gpu(gpu).running_count > 0) return;
  for (const auto* on_loss : get_gpu(gpu).loss_callbacks) (*on_loss)();
}

void SimulatedNode::check(int gpu) const {
  const std::scoped_lock lock(mutex_);
  if (get_gpu(gpu).is_lost && get_gpu(gpu).running_count == 0)
    throw Error(errc::device_lost,
                gpu == no_gpu ? "the cpu device is lost" : std::format("GPU {} is lost", gpu));
}

void SimulatedNode::execute(int gpu, const std::function<void()>& work) {
  std::unique_lock lock(mutex_);
  if (get_gpu(gpu).is_lost) return;
  ++get_gpu(gpu).running_count;
  lock.unlock();
  bool has_faulted = false;
  try {
    work();
  } catch (...) {
    has_faulted = true;  // An exception simulates a kernel fault.
  }
  lock.lock();
  --get_gpu(gpu).running_count;
  if (has_faulted) {
    get_gpu(gpu).is_lost = true;
    faults_changed_.notify_all();
  }
  notify_if_lost(gpu);
}

void SimulatedNode::add_loss_callback(int gpu, const std::function<void()>& on_loss) {
  const std::scoped_lock lock(mutex_);
  get_gpu(gpu).loss_callbacks.insert(&on_loss);
}

void SimulatedNode::remove_loss_callback(int gpu, const std::function<void()>& on_loss) {
  const std::scoped_lock lock(mutex_);
  get_gpu(gpu).loss_callbacks.erase(&on_loss);
}

}  // namespace gantry::hal::host
