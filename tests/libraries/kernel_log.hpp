#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

using KernelsByContext = std::map<unsigned, std::set<std::string>>;

/// Returns the kernels that `work` runs to completion. Empty if CUPTI cannot trace this GPU.
KernelsByContext trace_kernels_by_context(const std::function<void()>& work);
