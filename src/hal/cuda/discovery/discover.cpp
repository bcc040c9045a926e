#include "hal/cuda/discovery/discover.hpp"

#include "hal/cuda/discovery/cuda_gpu.hpp"
#include "hal/cuda/discovery/diagnose.hpp"
#include "hal/cuda/discovery/nvml_gpu.hpp"
#include "hal/cuda/discovery/nvml_health.hpp"
#include "hal/cuda/discovery/nvml_links.hpp"

#include <gantry/facts.hpp>

#include <unistd.h>

#include <algorithm>
#include <array>
#include <format>
#include <future>

namespace gantry::hal::cuda {
namespace {

/// A GPU in NVML's list.
struct NvmlEntry {
  NvmlGpu probe;
  PhysicalDevice identity;
  bool is_cuda_visible = false;  ///< Whole or as a MIG instance.
};

std::string get_host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::optional<Version> get_driver_version(const Nvml& nvml) {
  std::array<char, NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE> text{};
  if (nvml.call(&Nvml::nvmlSystemGetDriverVersion, text.data(), unsigned{text.size()}) != NVML_SUCCESS)
    return {};
  return parse_version(text.data());
}

/// The GPUs that this process may query. A lost GPU becomes a finding. `is_restricted` is set if there may be
/// others that this process cannot open.
std::vector<NvmlEntry> list_gpus(const Nvml& nvml, Findings& findings, bool& is_restricted) {
  std::vector<NvmlEntry> listed;
  unsigned count = 0;
  if (nvml.call(&Nvml::nvmlDeviceGetCount_v2, &count) != NVML_SUCCESS) return listed;
  for (unsigned index = 0; index < count; ++index) {
    nvmlDevice_t handle{};
    switch (nvml.call(&Nvml::nvmlDeviceGetHandleByIndex_v2, index, &handle)) {
      case NVML_SUCCESS: {
        NvmlGpu probe(nvml, handle);
        PhysicalDevice identity = probe.identify();
        listed.push_back({probe, std::move(identity)});
        break;
      }
      case NVML_ERROR_NO_PERMISSION:  // It belongs to another job.
      case NVML_ERROR_OPERATING_SYSTEM:
      case NVML_ERROR_FUNCTION_NOT_FOUND:
        is_restricted = true;
        break;
      default:  // A GPU that fell off the bus returns "unknown error" as often as "lost".
        findings.push_back(make_lost_gpu_finding(std::format("nvidia-smi's GPU {}", index)));
    }
  }
  return listed;
}

/// Matches by UUID. A MIG instance, which has its own UUID, and a GPU without a UUID match by PCI address.
NvmlEntry* find_entry(std::vector<NvmlEntry>& listed, const PhysicalDevice& gpu) {
  auto match = std::ranges::find_if(
      listed, [&](const NvmlEntry& other) { return !gpu.uuid.empty() && other.identity.uuid == gpu.uuid; });
  if (match == listed.end()) {
    match = std::ranges::find_if(listed, [&](const NvmlEntry& other) {
      const PhysicalDevice& identity = other.identity;
      return gpu.pci && identity.pci == gpu.pci &&
             (identity.mig != false || identity.uuid.empty() || gpu.uuid.empty());
    });
  }
  return match == listed.end() ? nullptr : &*match;
}

/// Adds NVML's properties to a GPU that CUDA enumerates.
void add_nvml_properties(const Nvml& nvml, NvmlEntry& listed, bool has_context, PhysicalDevice& gpu) {
  const PhysicalDevice& identity = listed.identity;
  listed.is_cuda_visible = true;
  listed.probe.describe(gpu);
  read_health(listed.probe, gpu);
  if (gpu.uuid.empty()) gpu.uuid = identity.uuid;
  const bool instance = !identity.uuid.empty() && gpu.uuid != identity.uuid;
  gpu.mig = instance ? true : identity.mig;
  gpu.mig_instances = identity.mig_instances;
  if (gpu.mig != true) return listed.probe.read_usage(gpu, has_context);
  if (!instance) return;

  // The whole GPU's memory and processes are not the instance's.
  gpu.uuid.replace(0, 3, "MIG");
  nvmlDevice_t handle{};
  if (nvml.call(&Nvml::nvmlDeviceGetHandleByUUID, gpu.uuid.c_str(), &handle) == NVML_SUCCESS) {
    NvmlGpu(nvml, handle).read_usage(gpu, has_context);
  }
}

class Discovery {
 public:
  Discovery(const Driver* cuda, const Nvml* nvml) : cuda_(cuda), nvml_(nvml) {}

  Machine run() && {
    machine_.host = get_host_name();
    // Initialize both concurrently, since `cuInit` takes about 0.1 s.
    std::future<void> listing = std::async(std::launch::async, [this] { initialize_nvml(); });
    cuda_init_ = initialize_cuda(cuda_);
    listing.get();
    machine_.cuda = cuda_init_.version;
    add_visible_gpus();
    add_other_gpus();
    read_connections();
    diagnose();
    return std::move(machine_);
  }

 private:
  void initialize_nvml() {
    if (session_.emplace(nvml_).get_status() != NVML_SUCCESS) return;
    machine_.driver = get_driver_version(*nvml_);
    listed_ = list_gpus(*nvml_, machine_.findings, is_listing_restricted_);
    if (!listed_.empty()) NvmlGpu(listed_.front().probe).get_cpu_affinity();  // Warms up the slow first call.
  }

  void add_visible_gpus() {
    for (int ordinal = 0; ordinal < cuda_init_.gpu_count; ++ordinal) {
      PhysicalDevice& gpu = machine_.gpus.emplace_back();
      auto& probe = probes_.emplace_back();
      auto& device = devices_.emplace_back(CUdevice{});
      if (cuda_->cuDeviceGet(&*device, ordinal) != CUDA_SUCCESS) {
        device.reset();
        continue;
      }
      gpu = describe(*cuda_, *device);
      if (NvmlEntry* listed = find_entry(listed_, gpu)) {
        add_nvml_properties(*nvml_, *listed, has_context(*cuda_, *device), gpu);
        probe = listed->probe;
      }
    }
  }

  /// A deliberately hidden GPU belongs to another rank, so only its identity is read.
  void add_other_gpus() {
    // Otherwise an unmatched NVML entry may be a GPU that CUDA does enumerate.
    const bool is_fully_enumerated =
        cuda_init_.gpu_count > 0 &&
        std::ranges::all_of(probes_, [](const auto& probe) { return probe.has_value(); });
    for (NvmlEntry& listed : listed_) {
      if (listed.is_cuda_visible) continue;
      PhysicalDevice& gpu = listed.identity;
      const bool is_omitted = is_fully_enumerated && is_omitted_without_cause(gpu, machine_, listed_.size());
      const bool should_read_all = cuda_init_.gpu_count == 0 || is_omitted;
      if (should_read_all) {
        listed.probe.describe(gpu);
        read_health(listed.probe, gpu);
        listed.probe.read_usage(gpu, false);
      }
      if (listed.probe.is_lost()) {
        machine_.findings.push_back(
            make_lost_gpu_finding(gpu.pci ? std::format("a GPU ({})", to_string(*gpu.pci)) : "a GPU"));
        continue;
      }
      machine_.gpus.push_back(gpu);
      if (is_omitted)
        machine_.findings.push_back(make_omitted_gpu_finding(machine_, static_cast<int>(probes_.size())));
      probes_.push_back(should_read_all ? std::optional(listed.probe) : std::nullopt);
    }
  }

  void read_connections() {
    machine_.connections.resize(machine_.gpus.size() * machine_.gpus.size());
    read_links(probes_, machine_);
    for (std::size_t from = 0; from < devices_.size(); ++from) {
      for (std::size_t to = 0; to < devices_.size(); ++to) {
        if (from == to || !devices_[from] || !devices_[to]) continue;
        describe(*cuda_, *devices_[from], *devices_[to], machine_.connection(from, to));
      }
    }
  }

  /// For a GPU that NVML does not list: whether that is an error, and not a missing library or permission.
  bool has_nvml_failed() const {
    const nvmlReturn_t status = session_->get_status();
    if (status == NVML_SUCCESS) return !is_listing_restricted_;
    return status != NVML_ERROR_LIBRARY_NOT_FOUND && status != NVML_ERROR_FUNCTION_NOT_FOUND &&
           status != NVML_ERROR_NO_PERMISSION && status != NVML_ERROR_NOT_SUPPORTED;
  }

  void diagnose() {
    Findings& findings = machine_.findings;
    if (cuda_init_.state != CudaInitResult::State::running) {
      findings.insert(findings.begin(),
                      make_cuda_init_finding(cuda_, cuda_init_, session_->get_status(), machine_));
    }
    std::vector<int> unlisted;
    for (int i = 0; i < std::ssize(machine_.gpus); ++i) {
      const bool visible = i < cuda_init_.gpu_count;
      if (probes_[i]) probes_[i]->add_query_errors(machine_.gpus[i].health);
      if ((visible && !devices_[i]) || (probes_[i] && probes_[i]->is_lost())) {
        findings.push_back(make_lost_gpu_finding(format_gpu_name(machine_, i), {i}));
      } else if (visible && !probes_[i]) {
        unlisted.push_back(i);
        if (has_nvml_failed()) machine_.gpus[i].health.failed_queries = "all of NVML";
      }
    }
    if (!unlisted.empty())
      findings.push_back(make_no_nvml_finding(nvml_, session_->get_status(), std::move(unlisted)));
  }

  const Driver* cuda_;
  const Nvml* nvml_;
  CudaInitResult cuda_init_;
  std::optional<NvmlSession> session_;
  std::vector<NvmlEntry> listed_;
  bool is_listing_restricted_ = false;
  Machine machine_;
  std::vector<std::optional<NvmlGpu>> probes_;    ///< Parallel to `machine_.gpus`.
  std::vector<std::optional<CUdevice>> devices_;  ///< Indexed by CUDA ordinal.
};

}  // namespace

Machine discover(const Driver* cuda, const Nvml* nvml, std::future<void>* nvml_stopped) {
  auto discovery = std::make_unique<Discovery>(cuda, nvml);
  Machine machine = std::move(*discovery).run();
  if (nvml_stopped != nullptr)
    *nvml_stopped = std::async(std::launch::async, [done = std::move(discovery)]() mutable { done.reset(); });
  return machine;
}

}  // namespace gantry::hal::cuda
