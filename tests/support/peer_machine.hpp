#pragma once

// A simulated machine with four cards, and blocks on its first.

#include <support/plain_stream.hpp>
#include <vramkit/detail/report/ledgers.hpp>
#include <vramkit/pool.hpp>
#include <vramkit_sim/sim.hpp>

#include <cstddef>
#include <tuple>

namespace vramkit_test::peer_machine {

namespace sim = vramkit_sim;
using vramkit::pool_backend;

inline constexpr int unconnected_device = 3;

/// Devices 0 to 2 can be peers. The pools are on device 0, which is current.
inline void start(const sim::device_config& owner = {}, const sim::device_config& peer = {}) {
  sim::device_config unconnected;
  unconnected.peer_group = 1;
  sim::configure({{owner, peer, {}, unconnected}});
  sim::collect_objections();
  vramkit_test::use_device(0);
}

inline void start(sim::rdma_support rdma) {
  sim::device_config card;
  card.rdma = rdma;
  start(card);
}

inline vramkit::pool make_pool(pool_backend backend = pool_backend::virtual_memory) {
  vramkit::pool_options options;
  options.device = 0;
  options.backend = backend;
  return vramkit::pool::create(options);
}

struct block {
  void* start;
  std::size_t bytes;
};

inline block take(const vramkit::pool& pool, std::size_t bytes) {
  return {pool.allocate(nullptr, bytes), bytes};
}

/// Whether a kernel on the device could write all of it.
inline bool reaches(int device, block target) {
  const vramkit::detail::context_scope scope{vramkit::detail::ledger_of(device).context()};
  sim::write(nullptr, target.start, target.bytes);
  must(cuCtxSynchronize());
  return sim::take_objections().empty();
}

inline auto holdings() {
  const sim::live_counts now = sim::live();
  return std::tuple{now.handles, now.mappings, now.segments, now.peer_links, sim::process_bytes()};
}

}  // namespace vramkit_test::peer_machine
