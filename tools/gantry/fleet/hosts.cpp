#include "hosts.hpp"

#include "out_of_memory.hpp"

#include <gantry/text.hpp>

#include <algorithm>
#include <format>

namespace gantry::cli::fleet {
namespace {

[[noreturn]] void throw_invalid_hosts(const std::string& problem) {
  throw Rejected({{Severity::invalid, "command.usage", "--hosts " + problem,
                   "Write names or ranges, such as `node[01-64,70],spare1`."}});
}

void check_host_count(std::uint64_t count) {
  if (count > max_hosts) throw_invalid_hosts(std::format("names more than {} hosts", max_hosts));
}

/// Removes and returns the prefix of `text` before the first of `delimiters`.
std::string_view consume_until(std::string_view& text, std::string_view delimiters) {
  const std::string_view prefix = text.substr(0, text.find_first_of(delimiters));
  text.remove_prefix(prefix.size());
  return prefix;
}

/// Expands `01-03,7`. Each number is zero-padded to the width of its range's lower bound.
std::vector<std::string> expand_ranges(std::string_view ranges) {
  std::vector<std::string> numbers;
  for (bool has_more = true; has_more;) {
    const std::string_view range = consume_until(ranges, ",");
    const std::string_view first = range.substr(0, range.find('-'));
    const std::int64_t low = parse_integer(first).value_or(-1);
    const std::int64_t high = parse_integer(range.substr(range.find('-') + 1)).value_or(-1);
    if (low < 0 || high < low)
      throw_invalid_hosts(std::format("contains {}, which is not a range", quote(range)));
    check_host_count(numbers.size() + static_cast<std::uint64_t>(high - low) + 1);
    for (std::int64_t step = 0; step <= high - low; ++step)
      numbers.push_back(std::format("{:0{}}", low + step, first.size()));
    has_more = !ranges.empty();
    ranges.remove_prefix(has_more ? 1 : 0);
  }
  return numbers;
}

/// Removes one name with its bracketed ranges from `list`, and expands it.
std::vector<std::string> expand_name(std::string_view& list) {
  constexpr std::size_t max_name_length = 255;
  std::vector<std::string> names{""};
  while (true) {
    const std::string literal = escape(consume_until(list, "[], \t\r\n"));
    if (names.back().size() + literal.size() > max_name_length)
      throw_invalid_hosts(std::format("has a name longer than {} characters", max_name_length));
    for (std::string& name : names) name += literal;
    if (!list.starts_with('[') && !list.starts_with(']')) return names;
    const std::string_view bracket = consume_until(list, "]");
    if (bracket.empty() || list.empty()) throw_invalid_hosts("has an unmatched bracket");
    if (bracket.size() > max_name_length && bracket.find(',') > max_name_length)
      throw_invalid_hosts(std::format("has a name longer than {} characters", max_name_length));
    list.remove_prefix(1);
    const std::vector<std::string> numbers = expand_ranges(bracket.substr(1));
    check_host_count(names.size() * numbers.size());
    std::vector<std::string> expanded;
    for (const std::string& name : names) {
      for (const std::string& number : numbers) expanded.push_back(name + number);
    }
    names = std::move(expanded);
  }
}

/// Splits `name` into its prefix and trailing digits.
std::pair<std::string_view, std::string_view> split_number(std::string_view name) {
  const std::size_t stem = name.find_last_not_of("0123456789") + 1;
  return {name.substr(0, stem), name.substr(stem)};
}

bool is_successor(std::string_view previous, std::string_view digits) {
  const auto number = parse_integer(previous);
  return number && std::format("{:0{}}", static_cast<std::uint64_t>(*number) + 1, previous.size()) == digits;
}

}  // namespace

std::vector<std::string> expand_hosts(std::string_view list) try {
  std::vector<std::string> hosts;
  while (!list.empty()) {
    for (std::string& name : expand_name(list)) {
      if (!name.empty()) hosts.push_back(std::move(name));
    }
    check_host_count(hosts.size());
    list.remove_prefix(list.empty() ? 0 : 1);
  }
  if (hosts.empty()) throw_invalid_hosts("names no host");
  return hosts;
} catch (const std::bad_alloc&) {  // Options are parsed before there is an `OutOfMemoryGuard`.
  throw Rejected({make_out_of_memory_finding("expanding `--hosts`")});
}

bool is_host_less(std::string_view a, std::string_view b) {
  const auto key = [](std::string_view name) {
    const auto [stem, digits] = split_number(name);
    return std::tuple{stem, digits.size(), digits};
  };
  return key(a) < key(b);
}

std::string fold_hosts(std::vector<std::string> hosts, std::size_t max_length) {
  std::ranges::sort(hosts, is_host_less);
  hosts.erase(std::unique(hosts.begin(), hosts.end()), hosts.end());
  const auto digits = [&](std::size_t i) { return split_number(hosts[i]).second; };
  std::string list;
  for (std::size_t first = 0, end = 0; first < hosts.size(); first = end) {
    const std::string_view stem = split_number(hosts[first]).first;
    end = first + 1;
    while (end < hosts.size() && !digits(first).empty() && split_number(hosts[end]).first == stem) ++end;
    list += list.empty() ? "" : ",";
    if (end == first + 1) {
      list += hosts[first];
      continue;
    }
    list += stem;
    for (std::size_t low = first, high = first; low < end; low = ++high) {
      while (high + 1 < end && is_successor(digits(high), digits(high + 1))) ++high;
      list += std::format("{}{}", low == first ? '[' : ',', digits(low));
      if (high > low) list += std::format("-{}", digits(high));
    }
    list += ']';
  }
  return list.size() > max_length ? escape(list.substr(0, max_length)) + "..." : list;
}

}  // namespace gantry::cli::fleet
