#pragma once

#include <gantry/machine.hpp>

#include <pugixml.hpp>

namespace gantry::cli {

/// Sets `gpu.health`, its power limits, its VBIOS version and its negotiated PCIe width from a `<gpu>`
/// element of `nvidia-smi -q -x`.
void read_smi_health(pugi::xml_node element, PhysicalDevice& gpu);

}  // namespace gantry::cli
