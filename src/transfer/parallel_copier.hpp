#pragma once

#include "transfer/transfer_endpoint.hpp"

namespace gantry::detail {

/// `non_temporal` stores bypass the CPU's caches. Use them if a GPU reads the result, which is faster from
/// memory than from a core's cache, or if the copy exceeds the caches.
void copy_on_host(const hal::Copy& copy, bool non_temporal = false);

/// Splits `copy` into chunks of at most `max_chunk_bytes`: whole rows, or parts of one row.
class CopyChunks {
 public:
  CopyChunks() = default;
  CopyChunks(const hal::Copy& copy, std::size_t max_chunk_bytes);

  std::size_t get_count() const {
    return (copy_.rows + rows_per_chunk_ - 1) / rows_per_chunk_ * chunks_per_row_;
  }
  hal::Copy operator[](std::size_t index) const;

 private:
  hal::Copy copy_;
  std::size_t max_chunk_bytes_ = 1;
  std::size_t chunks_per_row_ = 1;
  std::size_t rows_per_chunk_ = 1;
};

/// Shares one thread's host-to-host copies with workers, since one core cannot saturate PCIe. That thread
/// never waits for a worker to wake: it copies every chunk that they have not claimed.
class ParallelCopier {
 public:
  /// `thread_count` includes the calling thread.
  ParallelCopier(TransferEndpoint& endpoint, std::size_t thread_count, bool non_temporal);
  ParallelCopier(const ParallelCopier&) = delete;
  ParallelCopier& operator=(const ParallelCopier&) = delete;
  ~ParallelCopier();

  void copy(const hal::Copy& copy);

 private:
  struct ChunkQueue;

  WaitPolicy wait_policy_;
  std::size_t thread_count_;
  std::shared_ptr<ChunkQueue> queue_;
};

}  // namespace gantry::detail
