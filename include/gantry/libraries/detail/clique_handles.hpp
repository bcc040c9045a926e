#pragma once

#include <gantry/detail/membership.hpp>
#include <gantry/libraries/detail/clique.hpp>

// The objects that tie a clique's lifetime to its communicator, its submissions and its streams.
namespace gantry::detail::nccl {

/// Shared by a communicator and its incomplete operations. The destructor retires the clique.
struct Lease {
  explicit Lease(std::shared_ptr<Clique> leased_clique) : clique(std::move(leased_clique)) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() { clique->retire(); }

  const std::shared_ptr<Clique> clique;
  std::shared_ptr<const Membership> membership;
};

/// One member's part in an operation, owned by its callable. If the callable is destroyed without having run,
/// the other ranks would wait indefinitely, so the destructor aborts the clique.
struct OperationPart {
  OperationPart(std::shared_ptr<Lease> shared_lease, std::string member_name)
      : lease(std::move(shared_lease)), member(std::move(member_name)) {}
  OperationPart(const OperationPart&) = delete;
  OperationPart& operator=(const OperationPart&) = delete;
  ~OperationPart() {
    if (!is_pending) return;
    error_code code;
    if (submission.ready()) submission.wait(code);
    if (code) {
      lease->clique->abort(code, "the part of " + member + " was skipped, as it " + submission.describe());
    } else {
      lease->clique->abort(errc::callable_failed, "the part of " + member + " was never dispatched");
    }
  }

  std::shared_ptr<Lease> lease;
  std::string member;
  Future submission;
  bool is_pending = true;
};

/// A stream handle that destroys the cliques that ran on the stream when the topology closes.
class CliqueRegistry {
 public:
  explicit CliqueRegistry(Native&) {}
  CliqueRegistry(const CliqueRegistry&) = delete;
  CliqueRegistry& operator=(const CliqueRegistry&) = delete;
  ~CliqueRegistry() {
    for (const auto& clique : cliques_) clique->close();
    for (const auto& clique : cliques_) clique->wait_until_destroyed();
  }

  void add(std::shared_ptr<Clique> clique) {
    std::erase_if(cliques_, [](const auto& entry) { return entry->is_destroyed(); });
    cliques_.push_back(std::move(clique));
  }

 private:
  std::vector<std::shared_ptr<Clique>> cliques_;
};

}  // namespace gantry::detail::nccl
