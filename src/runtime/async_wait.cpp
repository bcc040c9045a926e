// Asynchronous waits on a future: Asio handlers, their cancellation, and timeouts.
#include "runtime/host_sync_record.hpp"
#include "stream/stream_queue.hpp"

#include <gantry/future.hpp>

#include <boost/asio/append.hpp>
#include <boost/asio/bind_allocator.hpp>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/system_executor.hpp>

namespace gantry::detail {
namespace {

namespace asio = boost::asio;

class HandlerWaiter : public Waiter {
 public:
  virtual void finish(error_code error) = 0;
  void complete(const FailurePtr& failure, Completions&) noexcept override {
    finish(failure ? failure->code : error_code{});
  }
};

/// The fast path: the handler runs on the executor of the awaited stream, which keeps that executor alive.
class StreamWaiter final : public HandlerWaiter {
 public:
  StreamWaiter(Executor& device_executor, Handler handler)
      : device_executor_(device_executor), handler_(std::move(handler)) {}
  void finish(error_code error) override { device_executor_.deliver(std::move(handler_), error); }

 private:
  Executor& device_executor_;
  Handler handler_;
};

/// The general case: any executor, a timeout, or an observer to notify.
class GenericWaiter final : public HandlerWaiter {
 public:
  GenericWaiter(const Point& point, Handler handler, const asio::any_io_executor& executor,
                bool is_handler_executor)
      : is_handler_executor_(is_handler_executor), sync_record_(point), handler_(std::move(handler)) {
    Executor* device_executor = get_executor(point);
    if (device_executor != nullptr)
      device_executor_ = std::static_pointer_cast<Executor>(point.timeline->get_executor());
    if (device_executor == nullptr || !device_executor->is_own_executor(executor))
      external_executor_ = asio::prefer(executor, asio::execution::outstanding_work.tracked);
    // The handler's executor may not support `post`, so its work is tracked separately.
    work_ = asio::prefer(asio::get_associated_executor(handler_, executor),
                         asio::execution::outstanding_work.tracked);
  }

  void complete(const FailurePtr& failure, Completions&) noexcept override {
    post_handler(failure ? failure->code : error_code{}, sync_record_.is_reportable());
  }
  void finish(error_code error) override { post_handler(error, false); }

 private:
  void post_handler(error_code error, bool should_report_sync) {
    const auto post = [&](const asio::any_io_executor& executor) {
      // After closing, handlers run on the system executor, where an exception would terminate the process.
      auto guarding_executor =
          is_handler_executor_ && executor == asio::any_io_executor(asio::system_executor{})
              ? device_executor_
              : nullptr;
      if (!should_report_sync && !guarding_executor)
        return asio::post(executor, asio::append(std::move(handler_), error));

      const auto allocator = asio::get_associated_allocator(handler_);
      auto call = [should_report_sync, error, executor, device_executor = std::move(guarding_executor),
                   sync_record = std::move(sync_record_), work = std::move(work_),
                   handler = std::move(handler_)]() mutable {
        if (should_report_sync) sync_record.report();
        if (device_executor) return device_executor->invoke_handler([&] { handler(error); });
        asio::dispatch(executor, asio::append(std::move(handler), error));
      };
      asio::post(executor, asio::bind_allocator(allocator, std::move(call)));
    };
    external_executor_ ? post(external_executor_) : device_executor_->deliver(post);
  }

  std::shared_ptr<Executor> device_executor_;
  asio::any_io_executor external_executor_;
  asio::any_completion_executor work_;
  bool is_handler_executor_;  ///< Whether it is posted to the handler's associated executor.
  HostSyncRecord sync_record_;
  Handler handler_;
};

/// A point that completes with `point`, or fails after `timeout`. The timer runs on the handler's executor,
/// so it is delayed only by what would also delay the handler.
Point make_timed_point(const Point& point, Duration timeout, const asio::any_io_executor& executor) {
  const auto device_executor = std::static_pointer_cast<Executor>(point.timeline->get_executor());
  const auto result = std::make_shared<TimelineState>(device_executor, point.timeline->name());

  // Only the strand accesses the timer, and only the timer's own handler keeps it alive.
  const auto strand = asio::make_strand(executor);
  const auto timer = std::make_shared<asio::steady_timer>(strand, get_deadline_after(timeout));
  const auto waiter_id =
      point.timeline->add_waiter(point.value, [result](const FailurePtr& failure, Completions& completions) {
        result->complete(failure, completions);
      });
  result->add_waiter(1,
                     [device_executor, strand, weak = std::weak_ptr(timer)](const FailurePtr&, Completions&) {
                       asio::post(strand, [weak] {
                         if (const auto live_timer = weak.lock()) live_timer->cancel();
                       });
                     });
  asio::post(strand, [timer, result, waiter_id, source = std::weak_ptr(point.timeline)] {
    if (result->is_reached(1)) timer->expires_after({});
    timer->async_wait([timer, result, waiter_id, source](error_code) {
      const auto timeline = source.lock();
      if (!timeline) return;
      timeline->refresh();
      if (timeline->remove_waiter(waiter_id))
        result->fail(make_failure(errc::timed_out, "the wait timed out"));
    });
  });
  return result->at(1);
}

}  // namespace

asio::any_io_executor InitiateWait::get_executor() const {
  const Executor* device_executor = detail::get_executor(point);
  return device_executor != nullptr ? device_executor->get_asio_executor()
                                    : asio::any_io_executor(asio::system_executor{});
}

void InitiateWait::start(Handler handler, const executor_type& executor, bool is_handler_executor) const {
  require_same_process(point);
  auto slot = asio::get_associated_cancellation_slot(handler);
  Executor* device_executor = detail::get_executor(point);
  std::unique_ptr<HandlerWaiter> waiter;
  if (is_handler_executor && !timeout && device_executor != nullptr && !device_executor->observer &&
      device_executor->is_own_executor(executor) &&
      dynamic_cast<StreamQueue*>(point.timeline.get()) != nullptr) {
    waiter = std::make_unique<StreamWaiter>(*device_executor, std::move(handler));
  } else {
    waiter = std::make_unique<GenericWaiter>(point, std::move(handler), executor, is_handler_executor);
  }
  if (!point.timeline) return waiter->finish({});

  const Point awaited = timeout && !is_reached(point) ? make_timed_point(point, *timeout, executor) : point;
  // Assign the slot first, since the handler may run as soon as the waiter is added.
  const TimelineState::WaiterId waiter_id = awaited.timeline->make_waiter_id(awaited.value);
  if (slot.is_connected()) {
    slot.assign([waiter_id, source = std::weak_ptr(awaited.timeline),
                 has_timer = awaited.timeline != point.timeline](asio::cancellation_type) {
      const auto timeline = source.lock();
      if (const auto removed = timeline ? timeline->remove_waiter(waiter_id) : nullptr) {
        static_cast<HandlerWaiter&>(*removed).finish(asio::error::operation_aborted);
        if (has_timer) timeline->advance(1);  // Stops the timer.
      }
    });
  }
  awaited.timeline->add_waiter(waiter_id, std::move(waiter));
  if (device_executor != nullptr && point.timeline->is_polled()) device_executor->expect_completion();
}

}  // namespace gantry::detail
