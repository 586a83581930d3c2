#pragma once

#include "changing_stream.hpp"
#include "kernels.hpp"
#include "watchdog.hpp"

#include <vramkit/copy.hpp>
#include <vramkit/detail/buffer/pinned_cache.hpp>
#include <vramkit/device_buffer.hpp>
#include <vramkit/growable_buffer.hpp>
#include <vramkit/pinned_buffer.hpp>
#include <vramkit/pool.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <deque>
#include <mutex>
#include <random>
#include <thread>
#include <utility>
#include <vector>

namespace vramkit_soak {

using namespace vramkit::literals;

/// What the workers have in common.
struct workshop {
  vramkit::pool pool = vramkit::pool::create();
  std::atomic<bool> stop{false};
  std::atomic<bool> overwrite_a_word{false};

  std::mutex mailbox_mutex;
  std::deque<std::pair<pattern, stream_mark>> mailbox;

  std::atomic<std::size_t> steps{0};
  std::atomic<std::size_t> blocks{0};
  std::atomic<std::size_t> handovers{0};
  std::atomic<std::size_t> streams{0};
  std::atomic<std::size_t> threads{0};
  std::atomic<std::size_t> refused_by_limit{0};
  std::atomic<std::size_t> refused_by_card{0};
  /// An event, a stream or pinned memory that the driver had no room for.
  std::atomic<std::size_t> refused_by_driver{0};
};

/// Takes seeded steps on two streams. Every byte that it fills is checked just before it is freed.
class worker {
 public:
  worker(workshop& shop, pulse& heartbeat, std::uint64_t seed)
      : shop_{&shop}, pulse_{&heartbeat}, random_{seed} {}

  /// One thread's life. The blocks that are left pass to the next thread.
  void take_turn() {
    vramkit_test::use_device();
    ++shop_->threads;
    for (std::size_t left = 1 + below(1000); left > 0 && !shop_->stop; --left) {
      step();
      ++shop_->steps;
    }
    replace_stream(0, stream_kind::plain);  // it may be this thread's own
  }

  void free_everything() {
    while (collect()) {
    }
    while (!live_.empty()) {
      free_one();
    }
    pulse_->rest();
  }

 private:
  static constexpr std::size_t most_live = 48;
  static constexpr std::size_t most_posted = 16;

  struct live_block {
    pattern contents;
    std::size_t side;  // which of the two streams has it
  };

  struct action {
    std::size_t per_thousand;
    const char* name;
    void (*act)(worker&);
  };

  void step() {
    static constexpr std::array<action, 13> actions{{
        {400, "allocate", [](worker& w) { w.allocate_one(); }},
        {270, "free", [](worker& w) { w.free_one(); }},
        {100, "free with a declared use", [](worker& w) { w.free_under_other_stream(); }},
        {40, "change a block's stream", [](worker& w) { w.change_side(); }},
        {40, "post a block", [](worker& w) { w.post(); }},
        {40, "collect a block", [](worker& w) { w.collect(); }},
        {50, "replace a stream", [](worker& w) { w.replace_any_stream(); }},
        {10, "a burst of small blocks", [](worker& w) { w.burst(); }},
        {10, "a growable buffer", [](worker& w) { w.grow_and_shrink(); }},
        {20, "a pinned buffer", [](worker& w) { w.pass_through_host(); }},
        {12, "wait for a stream", [](worker& w) { w.wait_for_stream(); }},
        {7, "trim", [](worker& w) { w.shop_->pool.trim(); }},
        {1, "synchronize and trim", [](worker& w) { w.trim_everything(); }},
    }};
    const action* chosen = actions.data();
    for (std::size_t lot = below(1000); lot >= chosen->per_thousand; ++chosen) {
      lot -= chosen->per_thousand;
    }
    pulse_->begin(chosen->name);
    try {
      chosen->act(*this);
    } catch (const vramkit::out_of_memory& refusal) {
      const bool card = refusal.shortage().bound == vramkit::memory_bound::device_memory;
      ++(card ? shop_->refused_by_card : shop_->refused_by_limit);
    } catch (const vramkit::detail::lack_of_pinned_memory&) {
      ++shop_->refused_by_driver;
    } catch (const vramkit::error& failure) {
      if (failure.driver_code() != CUDA_ERROR_OUT_OF_MEMORY) {
        throw;
      }
      ++shop_->refused_by_driver;
    }
  }

  std::size_t below(std::size_t bound) { return random_() % bound; }

  std::size_t log_uniform(std::size_t least, std::size_t most) {
    std::uniform_real_distribution<double> exponent{std::log2(least), std::log2(most)};
    return std::max(least, static_cast<std::size_t>(std::exp2(exponent(random_))));
  }

  std::size_t any_size() {
    const std::size_t lot = below(100);
    if (lot < 70) {
      return log_uniform(1, 1_MiB);
    }
    return lot < 96 ? log_uniform(1_MiB, 32_MiB) : log_uniform(32_MiB, 400_MiB);
  }

  pattern filled(CUstream stream, void* start, std::size_t bytes) {
    const pattern contents{start, bytes, random_()};
    fill(stream, contents);
    ++shop_->blocks;
    return contents;
  }

  void check_late(CUstream stream, const pattern& contents) {
    check(stream, contents, below(4) == 0 ? static_cast<unsigned>(log_uniform(20, 2000)) : 0);
  }

  /// Moves a random block to the back, where it stays until nothing more can throw.
  live_block* pick() {
    if (live_.empty()) {
      return nullptr;
    }
    std::swap(live_[below(live_.size())], live_.back());
    return &live_.back();
  }

  void free_picked() {
    const auto [contents, side] = live_.back();
    shop_->pool.deallocate(streams_[side].ref(), contents.start, contents.bytes);
    live_.pop_back();
  }

  void allocate_one() {
    while (live_.size() >= most_live) {
      free_one();
    }
    const std::size_t side = below(2);
    const std::size_t bytes = any_size();
    const std::size_t alignment = below(16) == 0 ? std::size_t{256} << below(14) : 256;
    void* start = shop_->pool.allocate(streams_[side].ref(), bytes, alignment);
    live_.push_back({filled(streams_[side].get(), start, bytes), side});
    if (shop_->overwrite_a_word && shop_->overwrite_a_word.exchange(false)) {
      fill(streams_[side].get(), {start, 1, ~live_.back().contents.key});
    }
  }

  void free_one() {
    if (const live_block* block = pick()) {
      check_late(streams_[block->side].get(), block->contents);
      free_picked();
    }
  }

  void free_under_other_stream() {
    if (const live_block* block = pick()) {
      const changing_stream& other = streams_[1 - block->side];
      stream_mark{streams_[block->side].get()}.precede(other.get());
      shop_->pool.declare_use(other.ref(), block->contents.start);
      check_late(other.get(), block->contents);
      free_picked();
    }
  }

  void change_side() {
    if (live_block* block = pick()) {
      stream_mark{streams_[block->side].get()}.precede(streams_[1 - block->side].get());
      block->side = 1 - block->side;
    }
  }

  void post() {
    if (const live_block* block = pick()) {
      stream_mark written{streams_[block->side].get()};
      const std::lock_guard lock{shop_->mailbox_mutex};
      if (shop_->mailbox.size() < most_posted) {
        shop_->mailbox.emplace_back(block->contents, std::move(written));
        live_.pop_back();
      }
    }
  }

  bool collect() {
    std::unique_lock lock{shop_->mailbox_mutex};
    if (shop_->mailbox.empty()) {
      return false;
    }
    const auto [contents, written] = std::move(shop_->mailbox.front());
    shop_->mailbox.pop_front();
    lock.unlock();
    const std::size_t side = below(2);
    written.precede(streams_[side].get());
    live_.push_back({contents, side});
    ++shop_->handovers;
    return true;
  }

  /// Only side 0 is ever the per-thread stream, so that the two sides always differ.
  void replace_any_stream() {
    const std::size_t side = below(2);
    replace_stream(side, static_cast<stream_kind>(below(side == 0 ? 3 : 2)));
  }

  /// The other side takes the blocks, but for one that is freed where nothing waits for it.
  void replace_stream(std::size_t side, stream_kind kind) {
    stream_mark{streams_[side].get()}.precede(streams_[1 - side].get());
    if (const live_block* last = pick(); last != nullptr && last->side == side) {
      check(streams_[side].get(), last->contents, 500);
      free_picked();
    }
    for (live_block& block : live_) {
      block.side = 1 - side;
    }
    ++shop_->streams;
    streams_[side].replace(kind);
  }

  /// Enough frees that the pool stops recording an event for each.
  void burst() {
    const changing_stream& stream = streams_[below(2)];
    for (std::size_t left = 65 + below(100); left > 0; --left) {
      vramkit::device_buffer<char> small(log_uniform(1, 64_KiB), stream.ref(), shop_->pool);
      check(stream.get(), filled(stream.get(), small.data(), small.size()), left == 1 ? 1000 : 0);
    }
  }

  void grow_and_shrink() {
    constexpr std::size_t most_bytes = 128_MiB;
    const changing_stream& stream = streams_[below(2)];
    auto buffer =
        vramkit::growable_buffer<char>::with_max_size(most_bytes, stream.ref(), shop_->pool);
    pattern contents;
    for (int round = 0; round < 3; ++round) {
      buffer.resize(log_uniform(64_KiB, most_bytes));
      contents.bytes = std::min(contents.bytes, buffer.size());
      check(stream.get(), contents);
      contents = filled(stream.get(), buffer.data(), buffer.size());
      check_late(stream.get(), contents);
    }
  }

  /// The pinned buffer goes while its copies and its kernel are still queued.
  void pass_through_host() {
    const std::size_t bytes = log_uniform(1, 256_KiB);
    const changing_stream& stream = streams_[below(2)];
    vramkit::device_buffer<char> from(bytes, stream.ref(), shop_->pool);
    vramkit::device_buffer<char> to(bytes, stream.ref(), shop_->pool);
    vramkit::pinned_buffer<char> host(bytes);
    const pattern contents = filled(stream.get(), from.data(), bytes);
    vramkit::copy_async(from, host);
    check_late(stream.get(), contents);
    vramkit::copy_async(host, to);
    check(stream.get(), {to.data(), bytes, contents.key});
    if (below(2) == 0) {
      host.declare_use(stream.ref());
      check_late(stream.get(), {host.data(), bytes, contents.key});
    }
  }

  void wait_for_stream() {
    vramkit_test::must(vramkit::detail::cuda().stream_synchronize(streams_[below(2)].get()));
  }

  void trim_everything() const {
    shop_->pool.synchronize_and_trim();
    vramkit::trim_pinned_memory();
  }

  workshop* shop_;
  pulse* pulse_;
  std::mt19937_64 random_;
  std::array<changing_stream, 2> streams_;
  std::vector<live_block> live_;
};

}  // namespace vramkit_soak
