#pragma once

#include <gantry/detail/standard.hpp>

#include <cstddef>
#include <utility>

namespace gantry::detail {

struct Block;

/// Shares ownership of an allocation. Null for pageable host memory.
class BlockRef {
 public:
  BlockRef() = default;
  /// Takes ownership of a new block's initial reference.
  static BlockRef adopt(Block* block) noexcept { return BlockRef(block); }
  static BlockRef share(Block* block) noexcept {
    if (block != nullptr) retain(block);
    return BlockRef(block);
  }

  BlockRef(const BlockRef& other) noexcept : BlockRef(share(other.block_)) {}
  BlockRef(BlockRef&& other) noexcept : block_(std::exchange(other.block_, nullptr)) {}
  BlockRef& operator=(BlockRef other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }
  ~BlockRef() {
    if (block_ != nullptr) release(block_);
  }

  Block* get() const noexcept { return block_; }

 private:
  explicit BlockRef(Block* block) noexcept : block_(block) {}
  static void retain(Block* block) noexcept;
  static void release(Block* block) noexcept;

  Block* block_ = nullptr;
};

/// A non-owning pitched range: `rows` rows of `bytes` bytes, `pitch` bytes apart.
struct Region {
  Block* block = nullptr;
  std::byte* data = nullptr;
  std::size_t bytes = 0;
  std::size_t rows = 1;
  std::size_t pitch = 0;

  std::size_t get_total_bytes() const { return bytes * rows; }
  /// The size from the first byte to the last, including the gaps between rows.
  std::size_t get_span_bytes() const { return get_total_bytes() == 0 ? 0 : (rows - 1) * pitch + bytes; }
};

}  // namespace gantry::detail
