#include "sync/retain.hpp"

#include <atomic>

namespace gantry::detail {

void retain_until_exit(std::shared_ptr<const void> object) {
  struct Node {
    std::shared_ptr<const void> object;
    Node* next = nullptr;
  };
  // The list keeps the nodes reachable for leak checkers. It has no lock, which `fork` could leave held.
  static std::atomic<Node*> head = nullptr;
  auto* node = new Node{std::move(object)};
  node->next = head.exchange(node);
}

}  // namespace gantry::detail
