#include "pieces.hpp"

#include <boost/crc.hpp>

#include <algorithm>
#include <charconv>
#include <format>
#include <unordered_map>

namespace gantry::cli::fleet {
namespace {

constexpr std::string_view list_prefix = R"({"pieces":")";
constexpr std::size_t checksum_digits = 12;

/// 48 bits of CRC-64, so that a fleet of 10,000 nodes has a collision once in 50,000 runs.
std::uint64_t compute_checksum(std::string_view piece) {
  boost::crc_optimal<64, 0x42f0e1eba9ea3693, ~0ULL, ~0ULL, true, true> crc;
  crc.process_bytes(piece.data(), piece.size());
  return crc.checksum() >> (64 - 4 * checksum_digits);
}

bool has_checksum_list(const Piece& piece) { return piece.text.starts_with(list_prefix); }

std::vector<std::uint64_t> parse_checksums(std::string_view first) {
  first.remove_prefix(list_prefix.size());
  first = first.substr(0, first.find('"'));
  std::vector<std::uint64_t> checksums;
  for (; first.size() >= checksum_digits; first.remove_prefix(checksum_digits))
    std::from_chars(first.begin(), first.begin() + checksum_digits, checksums.emplace_back(), 16);
  return checksums;
}

}  // namespace

std::string add_piece_checksums(std::string object) {
  if (object.size() < piece_bytes) return object;
  // The checksum list lengthens the object, which may add a piece.
  for (std::size_t trailing_count = 1; list_prefix.size() + trailing_count * checksum_digits < piece_bytes;
       ++trailing_count) {
    const std::size_t size = list_prefix.size() + trailing_count * checksum_digits + 1 + object.size();
    if (size > (trailing_count + 1) * piece_bytes) continue;
    std::string listed =
        std::format(R"({}{:{}}",{})", list_prefix, "", trailing_count * checksum_digits, &object[1]);
    for (std::size_t i = 0; i < trailing_count; ++i) {
      std::format_to(&listed[list_prefix.size() + i * checksum_digits], "{:0{}x}",
                     compute_checksum(std::string_view{listed}.substr((i + 1) * piece_bytes, piece_bytes)),
                     checksum_digits);
    }
    return listed;
  }
  return object;
}

void join_pieces(std::vector<Piece>& pieces, const std::function<void(std::string_view, int)>& on_object) {
  if (std::ranges::none_of(pieces, has_checksum_list)) return;
  // Similar nodes have many identical pieces, which are interchangeable.
  struct Copies {
    std::string_view text;
    std::size_t reference_count = 0;
  };
  std::unordered_map<std::uint64_t, Copies> by_checksum;
  std::vector<Copies*> copies;
  copies.reserve(pieces.size());
  for (const Piece& piece : pieces)
    copies.push_back(
        &by_checksum.try_emplace(compute_checksum(piece.text), Copies{piece.text}).first->second);

  std::vector<bool> used(pieces.size());
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    if (!has_checksum_list(pieces[i]) || pieces[i].text.size() < piece_bytes) continue;
    const std::vector<std::uint64_t> checksums = parse_checksums(pieces[i].text);
    if (checksums.empty() ||
        !std::ranges::all_of(checksums, [&](auto checksum) { return by_checksum.contains(checksum); }))
      continue;
    std::string object{pieces[i].text};
    for (const std::uint64_t checksum : checksums) {
      object += by_checksum[checksum].text;
      ++by_checksum[checksum].reference_count;
    }
    on_object(object, pieces[i].line);
    used[i] = true;
  }

  // A copy may belong to a report that was edited or has no checksum list, and that still needs it. So a
  // surplus copy is kept if it follows a piece that is kept.
  std::unordered_map<const Copies*, std::size_t> remaining;
  for (const Copies* each : copies) ++remaining[each];
  std::size_t kept = 0;
  bool after_kept = false;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const bool is_continuation = after_kept && pieces[kept - 1].text.size() == piece_bytes;
    const bool is_surplus = remaining[copies[i]]-- > copies[i]->reference_count;
    const bool is_consumed = copies[i]->reference_count > 0 && !(is_continuation && is_surplus);
    if (is_consumed) --copies[i]->reference_count;
    after_kept = !used[i] && !is_consumed;
    if (after_kept) pieces[kept++] = pieces[i];
  }
  pieces.resize(kept);
}

}  // namespace gantry::cli::fleet
