#pragma once

#include <gantry/future.hpp>
#include <gantry/native.hpp>

#include <nccl.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace gantry::detail::nccl {

/// This process's ranks of one NCCL communicator, which are aborted or destroyed together. Thread-safe.
///
/// A rank's callable blocks until its operation has completed on the GPU. An aborted kernel completes as if
/// it had succeeded, so later work could otherwise read its invalid output. Destroying the ranks can block,
/// and is requested from threads that must not, so a dedicated thread does that.
class Clique {
 public:
  struct Member {
    std::string name;
    int ordinal = 0;
    Future lost;
  };

  Clique(std::vector<Member> members, Duration timeout)
      : members_(std::move(members)),
        timeout_(timeout),
        ranks_(members_.size()),
        teardown_thread_([this] { run_teardown(); }) {}
  Clique(const Clique&) = delete;
  Clique& operator=(const Clique&) = delete;
  ~Clique() {
    retire();
    teardown_thread_.join();
  }

  /// `join` and `run` are called from callables of the member's stream. On failure they abort the clique and
  /// throw the cause.
  void join(std::size_t member, const ncclUniqueId& id, int rank, int rank_count, const Native& native) {
    const auto initialize = [&](ncclComm_t& communicator) {
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = 0;  // Only a nonblocking communicator can be aborted at any time.
      return ncclCommInitRankConfig(&communicator, rank_count, id, rank, &config);
    };
    if (!run_operation(member, "join", native, initialize)) throw_after_abort(false);
  }
  void run(std::size_t member, const char* action, const Native& native,
           const std::function<ncclResult_t(ncclComm_t)>& enqueue) {
    const auto enqueue_group = [&](ncclComm_t communicator) {
      ranks_[member].may_launch = true;
      return enqueue_in_group(enqueue, communicator);
    };
    if (!run_operation(member, action, native, enqueue_group)) throw_after_abort(ranks_[member].may_launch);
  }

  /// Requests the abort of all ranks. Only the first cause is recorded.
  void abort(error_code code, const std::string& reason) {
    const std::scoped_lock lock(mutex_);
    if (!cause_) cause_.emplace(code, "the communicator was aborted: " + reason);
    has_failed_ = true;
    state_changed_.notify_all();
  }
  std::optional<Error> get_cause() const {
    const std::scoped_lock lock(mutex_);
    return cause_;
  }

  /// Requests the destruction of all ranks. Call it once no operation remains.
  void retire() {
    const std::scoped_lock lock(mutex_);
    is_retired_ = true;
    state_changed_.notify_all();
  }
  /// When a member's topology closes: aborts the clique if an operation is running, and else retires it.
  void close() {
    std::unique_lock lock(mutex_);
    is_closed_ = true;
    const bool is_idle = running_count_ == 0;
    lock.unlock();
    if (is_idle) return retire();
    abort(errc::closed, "a member's topology was closed during an operation");
  }
  bool is_destroyed() const { return is_destroyed_; }
  /// It has no timeout, because `ncclCommDestroy` and `ncclCommAbort` can wait for another process.
  void wait_until_destroyed() const {
    std::unique_lock lock(mutex_);
    state_changed_.wait(lock, [this] { return is_destroyed(); });
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Rank {
    std::mutex mutex;  ///< Guards every NCCL call on `communicator`.
    ncclComm_t communicator = nullptr;
    bool may_launch = false;  ///< NCCL has not reported the last group as enqueued. Only callables use it.
  };

  static ncclResult_t enqueue_in_group(const std::function<ncclResult_t(ncclComm_t)>& enqueue,
                                       ncclComm_t communicator) {
    if (const ncclResult_t error = ncclGroupStart()) return error;
    ncclResult_t result = ncclSuccess;
    try {
      result = enqueue(communicator);
    } catch (...) {
      ncclGroupEnd();
      throw;
    }
    const ncclResult_t end_result = ncclGroupEnd();
    return result == ncclSuccess || result == ncclInProgress ? end_result : result;
  }

  static ncclResult_t get_async_state(ncclComm_t communicator) {
    ncclResult_t state = ncclSuccess;
    const ncclResult_t error = ncclCommGetAsyncError(communicator, &state);
    return error != ncclSuccess ? error : state;
  }

  /// Yields for the first millisecond, then sleeps for at most a sixteenth of `elapsed`.
  static void back_off(Duration elapsed) {
    if (elapsed < std::chrono::milliseconds(1)) return std::this_thread::yield();
    std::this_thread::sleep_for(std::min<Duration>(elapsed / 16, std::chrono::milliseconds(2)));
  }

  /// Returns false if the clique has failed.
  bool run_operation(std::size_t member, const char* action, const Native& native,
                     const std::function<ncclResult_t(ncclComm_t&)>& start) {
    const auto fail = [&](error_code code, const std::string& reason) {
      abort(code, members_[member].name + " could not " + action + ": " + reason);
    };
    if (!begin_operation()) fail(errc::closed, "a member's topology was closed");
    try {
      const Clock::time_point start_time = Clock::now();
      call_on_rank(member, start);
      while (!has_failed_ && !is_complete(member, native)) {
        abort_if_any_is_lost();
        const Duration elapsed = Clock::now() - start_time;
        if (elapsed > timeout_)
          throw Error(errc::timed_out, "another rank did not complete the operation within options.timeout");
        back_off(elapsed);
      }
    } catch (const Error& error) {
      fail(error.code(), error.what());
    } catch (const std::exception& error) {
      fail(errc::callable_failed, error.what());
    } catch (...) {
      fail(errc::callable_failed, "an exception of unknown type");
    }
    const std::scoped_lock lock(mutex_);
    --running_count_;
    return !has_failed_;
  }

  /// Returns false if the clique was closed before, in which case its ranks may be destroyed at any time.
  bool begin_operation() {
    const std::scoped_lock lock(mutex_);
    ++running_count_;
    return !is_closed_;
  }

  /// A kernel that is already on the stream completes before the submission does, so the wait for the abort
  /// may time out. If NCCL `may_launch` one later, it must not: that kernel would outlive the submission's
  /// buffers.
  [[noreturn]] void throw_after_abort(bool may_launch) const {
    constexpr Duration abort_timeout = std::chrono::seconds(2);
    if (may_launch) wait_until_destroyed();
    std::unique_lock lock(mutex_);
    state_changed_.wait_for(lock, abort_timeout, [this] { return is_destroyed(); });
    throw Error(*cause_);
  }

  /// Returns whether NCCL's host-side work is complete. Once the clique has failed, it calls nothing.
  template <class Call>
  bool call_on_rank(std::size_t member, const Call& on_rank) {
    Rank& rank = ranks_[member];
    const std::scoped_lock lock(rank.mutex);
    if (has_failed_) return false;
    const ncclResult_t result = on_rank(rank.communicator);
    if (result == ncclSuccess || result == ncclInProgress) return result == ncclSuccess;
    throw Error(errc::callable_failed,
                std::string(ncclGetErrorString(result)) + ": " + ncclGetLastError(rank.communicator));
  }

  bool is_complete(std::size_t member, const Native& native) {
    const auto poll = [&](ncclComm_t communicator) {
      const ncclResult_t state = get_async_state(communicator);
      if (state != ncclInProgress) ranks_[member].may_launch = false;
      return state;
    };
    if (!call_on_rank(member, poll)) return false;
    const cudaError_t result = cudaStreamQuery(native.stream);
    if (result == cudaErrorNotReady) return false;
    if (result != cudaSuccess) throw Error(errc::device_lost, cudaGetErrorString(result));
    return call_on_rank(member, get_async_state);  // The kernel may have exited because of an error.
  }

  // The members' executors are notified too, but may be blocked on this operation.
  void abort_if_any_is_lost() {
    for (const Member& member : members_) {
      if (!member.lost.ready()) continue;
      error_code code;
      member.lost.wait(code);
      abort(code, member.name + " " + member.lost.describe());
    }
  }

  /// Calls `step` if the rank exists, with its GPU current; otherwise NCCL would create a context on GPU 0.
  template <class Step>
  void visit_rank(std::size_t member, const Step& step) {
    const std::scoped_lock lock(ranks_[member].mutex);
    if (ranks_[member].communicator == nullptr) return;
    cudaSetDevice(members_[member].ordinal);
    step(ranks_[member].communicator);
  }

  template <class Step>
  void for_each_rank(const Step& step) {
    for (std::size_t member = 0; member < ranks_.size(); ++member) visit_rank(member, step);
  }

  /// Uses a thread for each rank, so that a call that blocks does not leave the other ranks' kernels running.
  void destroy_ranks(ncclResult_t (*destroy)(ncclComm_t)) {
    const auto destroy_rank = [this, destroy](std::size_t member) {
      visit_rank(member, [&](ncclComm_t& communicator) { destroy(std::exchange(communicator, nullptr)); });
    };
    std::vector<std::jthread> threads;
    for (std::size_t member = 1; member < ranks_.size(); ++member) {
      try {
        threads.emplace_back(destroy_rank, member);
      } catch (const std::system_error&) {
        destroy_rank(member);
      }
    }
    destroy_rank(0);
  }

  /// Lets NCCL flush the data that other processes still wait for. Returns false on an error or a timeout.
  bool finalize() {
    constexpr Duration max_finalize_time = std::chrono::seconds(5);
    bool is_in_progress = true;
    bool has_error = false;
    const auto record_state = [&](ncclResult_t state) {
      is_in_progress |= state == ncclInProgress;
      has_error |= state != ncclInProgress && state != ncclSuccess;
    };
    for_each_rank([&](ncclComm_t communicator) { record_state(ncclCommFinalize(communicator)); });
    for (const Clock::time_point start_time = Clock::now(); is_in_progress && !has_error;) {
      if (has_failed_ || Clock::now() - start_time > std::min(timeout_, max_finalize_time)) return false;
      back_off(Clock::now() - start_time);
      is_in_progress = false;
      for_each_rank([&](ncclComm_t communicator) { record_state(get_async_state(communicator)); });
    }
    return !has_error;
  }

  void run_teardown() {
    std::unique_lock lock(mutex_);
    state_changed_.wait(lock, [this] { return has_failed_ || is_retired_; });
    lock.unlock();
    destroy_ranks(!has_failed_ && finalize() ? ncclCommDestroy : ncclCommAbort);
    lock.lock();
    is_destroyed_ = true;
    state_changed_.notify_all();
  }

  const std::vector<Member> members_;
  const Duration timeout_;
  std::vector<Rank> ranks_;
  mutable std::mutex mutex_;
  mutable std::condition_variable state_changed_;
  std::optional<Error> cause_;
  int running_count_ = 0;
  bool is_closed_ = false;
  bool is_retired_ = false;
  std::atomic<bool> has_failed_ = false;
  std::atomic<bool> is_destroyed_ = false;
  std::thread teardown_thread_;
};

}  // namespace gantry::detail::nccl
