#pragma once

#include <gantry/detail/standard.hpp>

#include <array>
#include <cstring>
#include <memory>
#include <span>

namespace gantry::detail {

/// A kernel's argument block. Copies share a large block, so write to it only before it is copied.
class Arguments {
 public:
  Arguments() = default;
  /// Zero-initialized.
  explicit Arguments(std::size_t size)
      : large_(size > inline_capacity ? std::make_shared<std::byte[]>(size) : nullptr), size_(size) {}
  explicit Arguments(std::span<const std::byte> bytes) : Arguments(bytes.size()) {
    std::memcpy(data(), bytes.data(), size_);
  }

  std::size_t size() const { return size_; }
  bool is_shared() const { return large_ != nullptr; }
  std::byte* data() { return large_ ? large_.get() : small_.data(); }
  const std::byte* data() const { return large_ ? large_.get() : small_.data(); }

  bool operator==(const Arguments& other) const {
    return size_ == other.size_ && (data() == other.data() || std::memcmp(data(), other.data(), size_) == 0);
  }

 private:
  static constexpr std::size_t inline_capacity = 64;

  std::shared_ptr<std::byte[]> large_;
  std::size_t size_ = 0;
  std::array<std::byte, inline_capacity> small_{};
};

}  // namespace gantry::detail
