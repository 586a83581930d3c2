#pragma once

#include <support/plain_stream.hpp>
#include <vramkit/vramkit.hpp>
#include <vramkit_sim/sim.hpp>

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <random>
#include <vector>

namespace vramkit_test::random_program {

using namespace vramkit::literals;
namespace sim = vramkit_sim;

struct block {
  const vramkit::pool* pool = nullptr;
  char* data = nullptr;
  std::size_t bytes = 0;
  std::uint32_t stamp = 0;
  vramkit::detail::unique_event last_use;  // set while it is between streams
};

struct shared_state {
  std::vector<vramkit::pool> pools;
  std::atomic<std::uint32_t> last_stamp{0};
  std::mutex mutex;
  std::vector<block> in_transit;
  /// The waits for the whole context that the program has asked for: nothing else ruins a capture.
  std::atomic<std::uint64_t> waits_begun{0};
  std::atomic<std::uint64_t> waits_ended{0};
  bool has_one_thread = false;
};

/// One stream of any kind, with the blocks that were last used on it.
struct track {
  vramkit_test::plain_stream plain{nullptr, nullptr};
  std::optional<vramkit::stream> owning;
  CUstream handle = CU_STREAM_LEGACY;
  bool blocking = true;
  std::vector<block> blocks;

  [[nodiscard]] vramkit::stream_ref ref() const {
    return owning ? static_cast<vramkit::stream_ref>(*owning) : vramkit::stream_ref{handle};
  }
};

/// What every kind of step of one thread works with.
struct actor {
  actor(shared_state& state, std::uint64_t seed) : shared{&state}, random{seed} {}

  std::size_t below(std::size_t bound) { return random() % bound; }
  const vramkit::pool& any_pool() { return shared->pools[below(shared->pools.size())]; }

  track& any_track() { return tracks.at(below(tracks.size())); }

  std::size_t any_size() {
    return 4 * (1 + below(std::size_t{1} << (below(2) == 0 ? 24 : below(19))));
  }

  block take_any(track& from) {
    std::swap(from.blocks[below(from.blocks.size())], from.blocks.back());
    block taken = std::move(from.blocks.back());
    from.blocks.pop_back();
    return taken;
  }

  shared_state* shared;
  std::mt19937_64 random;
  std::array<track, 3> tracks;
};

}  // namespace vramkit_test::random_program
