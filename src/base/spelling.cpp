#include "base/units.hpp"

#include <gantry/spelling.hpp>

#include <algorithm>
#include <format>
#include <numeric>

namespace gantry {
namespace {

/// Damerau-Levenshtein distance: a transposition of adjacent characters counts as one edit.
std::size_t compute_edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> second_previous_row(b.size() + 1), previous_row(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    second_previous_row.swap(previous_row);
    previous_row.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min(
          {previous_row[j] + 1, row[j - 1] + 1, previous_row[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], second_previous_row[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::optional<std::string> nearest(std::string_view word, const std::vector<std::string>& choices) {
  constexpr std::size_t max_word_length = 64;
  if (word.size() > max_word_length) return std::nullopt;
  const std::string query = to_lower_case(word);
  std::optional<std::string> best;
  std::size_t min_distance = std::max<std::size_t>(query.size(), 3) / 3 + 1;
  for (const std::string& choice : choices) {
    const std::string lower = to_lower_case(choice.substr(0, max_word_length));
    std::size_t distance = compute_edit_distance(query, lower);
    // A missing prefix or suffix, as in `memory` for `min_memory`, counts as one edit.
    if (query.size() >= 3 && (lower.ends_with("_" + query) || lower.starts_with(query))) {
      distance = std::min<std::size_t>(distance, 1);
    }
    if (distance < min_distance) {
      min_distance = distance;
      best = choice;
    }
  }
  return best;
}

std::string did_you_mean(std::string_view word, const std::vector<std::string>& choices) {
  constexpr std::size_t max_listed_choices = 20;
  if (const auto suggestion = nearest(word, choices))
    return std::format("Did you mean {}?", quote(*suggestion));
  std::string hint = "Use one of:";
  for (std::size_t i = 0; i < std::min(choices.size(), max_listed_choices); ++i) {
    hint += (i == 0 ? " " : ", ") + quote(choices[i]);
  }
  return hint + (choices.size() > max_listed_choices ? ", and more." : ".");
}

}  // namespace gantry
