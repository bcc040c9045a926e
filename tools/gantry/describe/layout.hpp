#pragma once

#include <gantry/machine.hpp>

#include <functional>
#include <string>
#include <vector>

// Text layout and graph helpers shared by the descriptions.
namespace gantry::cli::layout {

/// The maximum number of GPUs or devices that get their own row and column.
constexpr int max_detailed_gpus = 16;

using Row = std::vector<std::string>;

/// Aligned, indented columns. A column that is empty below the first row is left out.
std::string table(const std::vector<Row>& rows);

/// A square table with `cell(row, column)` off its diagonal.
std::string matrix(const Row& names, const std::function<std::string(int, int)>& cell);

/// Appends `item` to `list`, preceded by `separator` unless `list` is empty.
void append(std::string& list, std::string_view item, std::string_view separator = ", ");

/// The connected components of vertices 0 to `size - 1`. `is_connected` in either direction is an edge.
std::vector<std::vector<int>> find_components(int size, const std::function<bool(int, int)>& is_connected);

/// The number of GPUs visible to CUDA. They precede the hidden ones in `machine.gpus`.
int count_visible(const Machine& machine);

}  // namespace gantry::cli::layout
