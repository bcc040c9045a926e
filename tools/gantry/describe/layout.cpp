#include "layout.hpp"

#include <algorithm>
#include <format>

namespace gantry::cli::layout {

std::string table(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (std::size_t column = 0; column < widths.size(); ++column) {
    std::size_t& width = widths[column];
    for (std::size_t row = 1; row < rows.size(); ++row) width = std::max(width, rows[row][column].size());
    if (width > 0) width = std::max(width, rows.front()[column].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < widths.size(); ++column) {
      if (widths[column] > 0) text += std::format("  {:<{}}", row[column], widths[column]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string matrix(const Row& names, const std::function<std::string(int, int)>& cell) {
  std::vector<Row> rows{names};
  rows[0].insert(rows[0].begin(), "");
  for (int from = 0; from < std::ssize(names); ++from) {
    Row& row = rows.emplace_back(Row{names[from]});
    for (int to = 0; to < std::ssize(names); ++to) row.push_back(from == to ? "." : cell(from, to));
  }
  return table(rows);
}

void append(std::string& list, std::string_view item, std::string_view separator) {
  if (!list.empty()) list += separator;
  list += item;
}

std::vector<std::vector<int>> find_components(int size, const std::function<bool(int, int)>& is_connected) {
  std::vector<std::vector<int>> components;
  std::vector<bool> seen(size);
  for (int start = 0; start < size; ++start) {
    if (seen[start]) continue;
    std::vector<int>& component = components.emplace_back(1, start);
    for (std::size_t next = 0; next < component.size(); ++next) {
      for (int other = start + 1; other < size; ++other) {
        if (seen[other] || !(is_connected(component[next], other) || is_connected(other, component[next])))
          continue;
        seen[other] = true;
        component.push_back(other);
      }
    }
    std::ranges::sort(component);
  }
  return components;
}

int count_visible(const Machine& machine) {
  return static_cast<int>(std::ranges::count_if(machine.gpus, &PhysicalDevice::visible));
}

}  // namespace gantry::cli::layout
