// A TCP server on loopback that counts Collatz steps on the GPU: send it a number and a newline.
// With no argument it serves a few requests of its own and stops; with a port it serves until interrupted.
#include <gantry/gantry.hpp>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/experimental/awaitable_operators.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/read_until.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_future.hpp>
#include <boost/asio/write.hpp>

#include <charconv>
#include <csignal>
#include <cstdio>

gantry::Kernel<std::uint64_t, int*> collatz_kernel();  // In collatz.cu, so that this file needs no nvcc.

namespace {

namespace asio = boost::asio;
using asio::use_awaitable;
using asio::experimental::awaitable_operators::operator||;
using asio::ip::tcp;
using namespace std::chrono_literals;

asio::awaitable<std::string> handle_request(gantry::Stream stream, std::string request) {
  std::uint32_t number = 0;
  const char* end = request.data() + request.find_last_not_of("\r\n") + 1;
  if (std::from_chars(request.data(), end, number).ptr != end || number == 0)
    co_return "not a number from 1 to 4294967295\n";

  // `steps` may be destroyed on a timeout while the kernel runs: Gantry frees it once the kernel completes.
  gantry::HostBuffer<int> steps = stream.device().allocate_pinned<int>(1);
  co_await stream.room().async_wait(use_awaitable);
  const gantry::Future done = stream.launch(collatz_kernel(), {1, 1}, number, steps);
  const auto [error] = co_await done.async_wait_for(2s, asio::as_tuple(use_awaitable));
  co_return (error ? error.message() : std::to_string(steps.read()[0])) + "\n";
}

asio::awaitable<void> handle_connection(tcp::socket client, gantry::Stream stream) {
  asio::steady_timer idle_timer(client.get_executor());
  for (std::string received;;) {
    idle_timer.expires_after(10s);
    const auto length = co_await (asio::async_read_until(client, asio::dynamic_buffer(received, 64), '\n',
                                                         asio::as_tuple(use_awaitable)) ||
                                  idle_timer.async_wait(use_awaitable));
    if (length.index() != 0 || std::get<0>(std::get<0>(length))) co_return;
    const std::size_t size = std::get<1>(std::get<0>(length));
    const std::string reply = co_await handle_request(stream, received.substr(0, size));
    received.erase(0, size);
    co_await asio::async_write(client, asio::buffer(reply), use_awaitable);
  }
}

asio::awaitable<void> accept_connections(tcp::acceptor acceptor, gantry::Stream stream) {
  while (true) {
    asio::co_spawn(acceptor.get_executor(),
                   handle_connection(co_await acceptor.async_accept(use_awaitable), stream), asio::detached);
  }
}

asio::awaitable<bool> run_test_client(tcp::endpoint server) {
  tcp::socket socket(co_await asio::this_coro::executor);
  co_await socket.async_connect(server, use_awaitable);
  co_await asio::async_write(socket, asio::buffer(std::string_view("27\n97\r\nx\n")), use_awaitable);
  std::string replies;
  co_await asio::async_read_until(socket, asio::dynamic_buffer(replies), "95\n", use_awaitable);
  std::fputs(replies.c_str(), stdout);
  co_return replies.starts_with("111\n118\nnot a number");
}

}  // namespace

int main(int argc, char** argv) {
  gantry::Topology gpus = gantry::open(gantry::parse_config("groups: {main: {count: 1}}"));
  const gantry::Device gpu = gpus.group("main")[0];

  // Sockets, timers and GPU completions all run on the GPU's executor, so nothing needs a lock.
  tcp::acceptor acceptor(gpu.get_executor(),
                         {asio::ip::address_v4::loopback(),
                          static_cast<asio::ip::port_type>(argc > 1 ? std::stoi(argv[1]) : 0)});
  const tcp::endpoint address = acceptor.local_endpoint();
  asio::co_spawn(gpu.get_executor(), accept_connections(std::move(acceptor), gpu.stream()), asio::detached);
  std::printf("Listening on 127.0.0.1:%d\n", address.port());

  bool is_correct = true;
  if (argc > 1) {
    asio::signal_set(gpu.get_executor(), SIGINT, SIGTERM).async_wait(asio::use_future).get();
  } else {
    is_correct = asio::co_spawn(gpu.get_executor(), run_test_client(address), asio::use_future).get();
  }
  // `close` waits for running work, sends what replies it can, and destroys the coroutines and sockets.
  return !gpus.close(1s) && is_correct ? 0 : 1;
}
