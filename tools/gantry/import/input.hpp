#pragma once

#include <gantry/machine.hpp>

#include <optional>
#include <string>
#include <string_view>

namespace gantry::cli {

/// A tool's saved or pasted output, without terminal escape sequences.
class Input {
 public:
  Input(std::string file, std::string_view bytes);

  const std::string& file() const { return file_; }
  std::string_view text() const { return text_; }

  /// Throws `Rejected` with `machine.<code>`. `part` is a view into `text()`, or null for the whole file.
  [[noreturn]] void reject(std::string_view part, std::string_view code, std::string message,
                           std::string hint) const;

  void check_gpu_count(std::string_view part, std::size_t gpus) const;

  /// Returns a machine with `gpus` GPUs and all values unknown. Rejects more than `max_gpus`, located at
  /// `part`.
  Machine make_blank_machine(std::string_view part, std::size_t gpus) const;

 private:
  std::string file_;
  std::string text_;
};

/// A node as described by one tool's output.
struct Source {
  /// In merge order. The first source determines the GPU indices.
  enum class Kind { snapshot, smi, topology, peer_matrix, nccl };

  Kind kind;
  std::string file;
  Machine machine;
};

/// The finding for a GPU that a tool could not reach.
Finding make_lost_gpu_finding(const std::string& name);

/// Removes and returns the first line of `text`.
std::string_view consume_line(std::string_view& text);

bool contains(std::string_view text, std::string_view part);

/// Parses `text` as an integer from `minimum` to `maximum`.
std::optional<int> parse_int_in_range(std::string_view text, int minimum, int maximum);

}  // namespace gantry::cli
