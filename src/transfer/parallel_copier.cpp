#include "transfer/parallel_copier.hpp"

#include "sync/tuning.hpp"

#include <algorithm>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace gantry::detail {
namespace {

void copy_non_temporal(std::byte* to, const std::byte* from, std::size_t bytes) {
#ifdef __x86_64__
  constexpr std::size_t line_bytes = 64;
  constexpr std::size_t page_bytes = 4096;
  // The processor prefetches within a page, so reading several at once keeps more loads in flight.
  constexpr std::size_t stride_bytes = 4 * page_bytes;
  const auto copy_lines = [&](std::size_t first_offset, std::size_t count) {
    for (std::size_t offset = first_offset; offset < first_offset + count * line_bytes;
         offset += line_bytes) {
      __builtin_prefetch(from + std::min(offset + 4 * line_bytes, bytes));
#pragma GCC unroll 4
      for (int word = 0; word < 4; ++word) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + offset) + word,
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + offset) + word));
      }
    }
  };
  std::size_t copied_bytes = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % line_bytes);
  std::memcpy(to, from, copied_bytes);
  for (; bytes - copied_bytes >= stride_bytes; copied_bytes += stride_bytes) {
    for (std::size_t column = 0; column < page_bytes; column += 2 * line_bytes) {
      for (std::size_t row = 0; row < stride_bytes; row += page_bytes)
        copy_lines(copied_bytes + row + column, 2);
    }
  }
  copy_lines(copied_bytes, (bytes - copied_bytes) / line_bytes);
  copied_bytes = bytes - (bytes - copied_bytes) % line_bytes;
  _mm_sfence();
  std::memcpy(to + copied_bytes, from + copied_bytes, bytes - copied_bytes);
#else
  std::memcpy(to, from, bytes);
#endif
}

}  // namespace

void copy_on_host(const hal::Copy& copy, bool non_temporal) {
  for (std::size_t row = 0; row < copy.rows; ++row) {
    std::byte* to = copy.to + row * copy.to_pitch;
    const std::byte* from = copy.from + row * copy.from_pitch;
    if (non_temporal && copy.bytes >= tuning.transfer.min_host_chunk_bytes) {
      copy_non_temporal(to, from, copy.bytes);
    } else {
      std::memcpy(to, from, copy.bytes);
    }
  }
}

CopyChunks::CopyChunks(const hal::Copy& copy, std::size_t max_chunk_bytes)
    : copy_(copy),
      max_chunk_bytes_(max_chunk_bytes),
      chunks_per_row_((copy.bytes + max_chunk_bytes - 1) / max_chunk_bytes),
      rows_per_chunk_(std::max<std::size_t>(1, max_chunk_bytes / copy.bytes)) {}

hal::Copy CopyChunks::operator[](std::size_t index) const {
  const std::size_t row = index / chunks_per_row_ * rows_per_chunk_;
  const std::size_t offset = index % chunks_per_row_ * max_chunk_bytes_;
  return {copy_.to + row * copy_.to_pitch + offset,
          copy_.from + row * copy_.from_pitch + offset,
          std::min(max_chunk_bytes_, copy_.bytes - offset),
          std::min(rows_per_chunk_, copy_.rows - row),
          copy_.to_pitch,
          copy_.from_pitch};
}

/// Chunk indices continue from one copy to the next, so that a late worker cannot claim a stale index.
struct ParallelCopier::ChunkQueue : std::enable_shared_from_this<ChunkQueue> {
  static constexpr std::uint32_t stop_sentinel = UINT32_MAX;

  CopyChunks chunks;  ///< Changes only while all published chunks are complete.
  std::uint32_t first_index = 0;
  bool non_temporal = false;
  std::atomic<std::uint32_t> published_count = 0;
  alignas(64) std::atomic<std::uint32_t> claimed_count = 0;
  alignas(64) std::atomic<std::uint32_t> completed_count = 0;

  void copy_chunks(std::uint32_t end_index) {
    for (std::uint32_t chunk_index = claimed_count; chunk_index < end_index;) {
      if (!claimed_count.compare_exchange_weak(chunk_index, chunk_index + 1)) continue;
      copy_on_host(chunks[chunk_index - first_index], non_temporal);
      ++completed_count;
      chunk_index = claimed_count;
    }
  }

  void run_worker(WaitPolicy wait_policy) {
    for (std::uint32_t end_index = published_count; end_index != stop_sentinel; end_index = published_count) {
      copy_chunks(end_index);
      for (const Backoff backoff(wait_policy);
           published_count == end_index && backoff.should_spin(Clock::now(), false);)
        wait_policy.spin();
      published_count.wait(end_index);
    }
  }

  // Each worker starts two more, since waking a thread costs the caller some microseconds. If a worker cannot
  // start, the other threads copy its share.
  void start_workers(TransferEndpoint& endpoint, std::size_t worker_count) {
    if (worker_count == 0 || published_count == stop_sentinel) return;
    endpoint.workers->try_run([self = shared_from_this(), &endpoint, worker_count] {
      self->start_workers(endpoint, (worker_count - 1) / 2);
      self->start_workers(endpoint, worker_count / 2);
      self->run_worker(endpoint.wait_policy);
    });
  }
};

ParallelCopier::ParallelCopier(TransferEndpoint& endpoint, std::size_t thread_count, bool non_temporal)
    : wait_policy_(endpoint.wait_policy),
      thread_count_(thread_count),
      queue_(std::make_shared<ChunkQueue>()) {
  queue_->non_temporal = non_temporal;
  queue_->start_workers(endpoint, thread_count - 1);
}

ParallelCopier::~ParallelCopier() {
  queue_->published_count = ChunkQueue::stop_sentinel;
  queue_->published_count.notify_all();
}

void ParallelCopier::copy(const hal::Copy& copy) {
  if (thread_count_ == 1) return copy_on_host(copy, queue_->non_temporal);
  queue_->chunks = CopyChunks(copy, std::max(tuning.transfer.min_host_chunk_bytes,
                                             std::bit_ceil(copy.bytes * copy.rows / thread_count_ / 2)));
  queue_->first_index = queue_->completed_count;
  const auto end_index = static_cast<std::uint32_t>(queue_->first_index + queue_->chunks.get_count());
  queue_->published_count = end_index;
  queue_->published_count.notify_all();
  queue_->copy_chunks(end_index);
  while (queue_->completed_count != end_index) wait_policy_.spin();
}

}  // namespace gantry::detail
