#include "hal/cuda/discovery/nvml_links.hpp"

#include <algorithm>

namespace gantry::hal::cuda {
namespace {

/// The remote endpoints of a GPU's active NVLinks.
struct LinkEndpoints {
  int active_count = 0;
  int switch_count = 0;
  int unknown_count = 0;
  std::vector<PciAddress> device_addresses;
};

/// Empty if a state query fails, since a partial count would imply that links are down.
std::optional<std::vector<unsigned>> list_active_links(NvmlGpu& gpu) {
  std::vector<unsigned> links;
  // GPUs newer than nvml.h have more links than it allows for.
  const unsigned count =
      std::max<unsigned>(NVML_NVLINK_MAX_LINKS, gpu.get_field(NVML_FI_DEV_NVLINK_LINK_COUNT).value_or(0));
  for (unsigned link = 0; link < count; ++link) {
    nvmlEnableState_t state{};
    const nvmlReturn_t status = gpu.call(&Nvml::nvmlDeviceGetNvLinkState, link, &state);
    if (status == NVML_ERROR_NOT_SUPPORTED || status == NVML_ERROR_INVALID_ARGUMENT)
      continue;  // No such link.
    if (!gpu.check_health_query("NVLink state", status)) return std::nullopt;
    // An idle link may sleep to save power. Only the field distinguishes that from a link that is down.
    if (state == NVML_FEATURE_ENABLED ||
        gpu.get_field(NVML_FI_DEV_NVLINK_GET_STATE, link) == unsigned{NVML_NVLINK_STATE_SLEEP})
      links.push_back(link);
  }
  return links;
}

std::optional<LinkEndpoints> trace_links(NvmlGpu& gpu, std::optional<PciAddress> own_address) {
  const auto links = list_active_links(gpu);
  if (!links) return std::nullopt;
  LinkEndpoints endpoints{.active_count = static_cast<int>(links->size())};
  // One query instead of one per link, on the nodes with the most links.
  if (links->empty() || gpu.get_field(NVML_FI_DEV_NVSWITCH_CONNECTED_LINK_COUNT) == links->size()) {
    endpoints.switch_count = endpoints.active_count;
    return endpoints;
  }

  for (const unsigned link : *links) {
    const auto type = gpu.get<nvmlIntNvLinkDeviceType_t>(&Nvml::nvmlDeviceGetNvLinkRemoteDeviceType, link);
    if (type == NVML_NVLINK_DEVICE_TYPE_SWITCH) {
      ++endpoints.switch_count;
      continue;
    }
    const auto pci = gpu.get<nvmlPciInfo_t>(&Nvml::nvmlDeviceGetNvLinkRemotePciInfo_v2, link);
    const bool unnamed = pci && pci->busId[0] == '\0';
    const bool impossible = pci && pci->device > 31;  // All ones: a switch that a hypervisor hides.
    if (impossible || (unnamed && type != NVML_NVLINK_DEVICE_TYPE_GPU)) {
      ++endpoints.switch_count;
    } else if (!pci || unnamed || to_pci_address(*pci) == own_address) {
      ++endpoints.unknown_count;
    } else {
      endpoints.device_addresses.push_back(to_pci_address(*pci));
    }
  }
  return endpoints;
}

std::optional<bool> query_p2p_capability(NvmlGpu& from, const NvmlGpu& to, nvmlGpuP2PCapsIndex_t index) {
  const auto status = from.get<nvmlGpuP2PStatus_t>(&Nvml::nvmlDeviceGetP2PStatus, to.get_handle(), index);
  if (!status || status == NVML_P2P_STATUS_UNKNOWN) return std::nullopt;
  return status == NVML_P2P_STATUS_OK;
}

std::optional<PciePath> query_pcie_path(NvmlGpu& from, const NvmlGpu& to) {
  const auto level =
      from.get<nvmlGpuTopologyLevel_t>(&Nvml::nvmlDeviceGetTopologyCommonAncestor, to.get_handle());
  if (!level) return std::nullopt;
  if (level <= NVML_TOPOLOGY_SINGLE) return PciePath::one_switch;
  if (level <= NVML_TOPOLOGY_MULTIPLE) return PciePath::switches;
  if (level <= NVML_TOPOLOGY_HOSTBRIDGE) return PciePath::host_bridge;
  return level <= NVML_TOPOLOGY_NODE ? PciePath::numa_node : PciePath::system;
}

/// The NVLink count between two GPUs. `query_nvlink` queries the driver for whether there are any.
std::optional<std::uint8_t> count_shared_links(const LinkEndpoints& from, const LinkEndpoints& to,
                                               std::optional<PciAddress> target, const auto& query_nvlink) {
  const auto count =
      std::min(from.switch_count, to.switch_count) +
      std::ranges::count_if(from.device_addresses, [&](PciAddress end) { return end == target; });
  const bool complete =
      from.unknown_count == 0 && (from.switch_count == 0 || to.unknown_count == 0) && target;
  if (count > 0 && (complete || from.active_count == from.switch_count))
    return static_cast<std::uint8_t>(count);
  // In a virtual machine links can name their own GPU or the host's addresses, or go unreported.
  const std::optional<bool> any = query_nvlink();
  if (any == false || (!any && complete)) return 0;
  return std::nullopt;
}

}  // namespace

void read_links(std::span<std::optional<NvmlGpu>> probes, Machine& machine) {
  std::vector<std::optional<LinkEndpoints>> endpoints(probes.size());
  for (std::size_t i = 0; i < probes.size(); ++i) {
    PhysicalDevice& gpu = machine.gpus[i];
    if (probes[i]) endpoints[i] = trace_links(*probes[i], gpu.pci);
    if (!endpoints[i]) continue;
    gpu.nvlinks = endpoints[i]->active_count;
    if (endpoints[i]->unknown_count == 0) gpu.switch_nvlinks = endpoints[i]->switch_count;
  }

  for (std::size_t a = 0; a < probes.size(); ++a) {
    for (std::size_t b = 0; b < probes.size(); ++b) {
      // MIG instances of one GPU share a handle.
      if (!probes[a] || !probes[b] || probes[a]->get_handle() == probes[b]->get_handle()) continue;
      const auto query = [&](nvmlGpuP2PCapsIndex_t index) {
        return query_p2p_capability(*probes[a], *probes[b], index);
      };
      Connection& connection = machine.connection(a, b);
      connection.path = b < a ? machine.connection(b, a).path : query_pcie_path(*probes[a], *probes[b]);
      if (endpoints[a] && endpoints[b]) {
        connection.nvlinks = count_shared_links(*endpoints[a], *endpoints[b], machine.gpus[b].pci,
                                                [&] { return query(NVML_P2P_CAPS_INDEX_NVLINK); });
      }
      if (!machine.gpus[a].visible) {
        connection.peer_access = query(NVML_P2P_CAPS_INDEX_READ);
        connection.atomics = query(NVML_P2P_CAPS_INDEX_ATOMICS);
      }
    }
  }
}

}  // namespace gantry::hal::cuda
