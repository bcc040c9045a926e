// The coroutine of docs/tutorial.md.
#include <gantry/gantry.hpp>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/use_future.hpp>

#include <cstdio>

namespace asio = boost::asio;

asio::awaitable<int> fill_and_read(gantry::Stream stream, int number) {
  gantry::HostBuffer<int> value = stream.device().allocate_pinned<int>(1);
  co_await stream.fill(value, number).async_wait(asio::use_awaitable);
  co_return value.read()[0];
}

int main() try {
  const gantry::Topology gpus = gantry::open("docs/examples/saxpy.yaml");
  const gantry::Device gpu = gpus.group("main")[0];
  std::future<int> nine =
      asio::co_spawn(gpu.get_executor(), fill_and_read(gpu.stream(), 9), asio::use_future);
  return nine.get() == 9 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
