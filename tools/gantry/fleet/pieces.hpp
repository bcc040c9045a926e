#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

// srun forwards a long line in fixed-size pieces, and interleaves those of all tasks. A report that starts
// with the checksums of its pieces can be reassembled.
namespace gantry::cli::fleet {

inline constexpr std::size_t piece_bytes = 1024;

/// Prepends the field `pieces` to the single-line JSON `object`. Returns it unchanged if it is one piece, or
/// if the field would not fit in the first piece.
std::string add_piece_checksums(std::string object);

/// Up to `piece_bytes` of a line.
struct Piece {
  std::string_view text;
  int line = 0;
  int source = 0;  ///< The number of the line's label, or 0 for none.
};

/// Calls `on_object(object, line)` for each object whose listed pieces are all in `pieces`, and removes them.
void join_pieces(std::vector<Piece>& pieces, const std::function<void(std::string_view, int)>& on_object);

}  // namespace gantry::cli::fleet
