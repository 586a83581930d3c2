#pragma once

#include <support/levelling.hpp>
#include <support/plain_stream.hpp>
#include <vramkit/pool.hpp>
#include <vramkit/stream.hpp>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>
#include <vector>

namespace vramkit_test {

/// Streams that each use a pool briefly and are destroyed with work pending, one after another.
class brief_streams {
 public:
  static constexpr std::size_t batch_streams = 100;

  struct setup {
    std::size_t count;
    /// One stream in so many frees hundreds of blocks, and the rest a few. Divides a batch.
    std::size_t busy_every;
    std::uint64_t seed;
    /// Queues work on each stream's last block.
    std::function<void(CUstream, void*, std::size_t)> use;
    std::function<double()> live_events;
  };

  struct outcome {
    std::array<gauge, 3> gauges;
    /// For each batch: a call to the pool, and a bare event that shows how fast the host was.
    std::vector<double> call_ns;
    std::vector<double> event_ns;
  };

  static outcome run(const setup& chosen) { return brief_streams{chosen}.run_all(); }

 private:
  using clock = std::chrono::steady_clock;

  explicit brief_streams(const setup& chosen) : chosen_{&chosen}, random_{chosen.seed} {}

  outcome run_all() {
    const std::size_t batches = chosen_->count / batch_streams;
    const auto heap_kib = [] { return static_cast<double>(heap_bytes_in_use()) / 1024; };
    outcome result{{gauge{"held MiB", 0, 4, batches}, gauge{"heap KiB", heap_kib(), 64, batches},
                    gauge{"events", chosen_->live_events(), 64, batches}},
                   std::vector<double>(batches),
                   std::vector<double>(batches)};
    // In a pool that keeps emptying, the last free would clear each stream's tail.
    void* resident = pool_.allocate(CU_STREAM_LEGACY, 1);
    for (std::size_t batch = 0; batch < batches; ++batch) {
      run_batch();
      result.call_ns[batch] = in_pool_.count() / static_cast<double>(calls_);
      result.event_ns[batch] = in_events_.count() / batch_streams;
      result.gauges[0].read(batch + 1, static_cast<double>(pool_.stats().held_bytes >> 20U));
      result.gauges[1].read(batch + 1, heap_kib());
      result.gauges[2].read(batch + 1, chosen_->live_events());
    }
    pool_.deallocate(CU_STREAM_LEGACY, resident, 1);
    pool_.synchronize_and_trim();  // nothing else covers a destroyed stream's tail
    return result;
  }

  void run_batch() {
    in_pool_ = in_events_ = {};
    calls_ = 0;
    for (std::size_t i = 0; i < batch_streams; ++i) {
      const std::size_t frees =
          i % chosen_->busy_every == 0 ? 100 + (random_() % 200) : 1 + (random_() % 4);
      if (random_() % 8 == 0) {
        live_on(vramkit::stream{}, frees);
      } else {
        live_on(make_plain_stream().get(), frees);
      }
    }
  }

  void live_on(vramkit::stream_ref stream, std::size_t frees) {
    const auto small_size = [&] { return 1 + (random_() % (std::size_t{256} << (random_() % 8))); };
    const std::size_t last_bytes = random_() % 16 == 0 ? std::size_t{2} << 20U : small_size();
    const auto start = clock::now();
    for (std::size_t i = 1; i < frees; ++i) {
      const std::size_t bytes = small_size();
      pool_.deallocate(stream, pool_.allocate(stream, bytes), bytes);
    }
    void* last = pool_.allocate(stream, last_bytes);
    const auto allocated = clock::now();
    chosen_->use(stream.get(), last, last_bytes);
    const auto used = clock::now();
    pool_.deallocate(stream, last, last_bytes);
    const auto freed = clock::now();
    must(vramkit::detail::cuda().event_record(yardstick_.get(), stream.get()));
    in_events_ += clock::now() - freed;
    in_pool_ += (allocated - start) + (freed - used);
    calls_ += 2 * frees;
  }

  const setup* chosen_;
  std::mt19937_64 random_;
  vramkit::pool pool_ = vramkit::pool::create();
  vramkit::detail::unique_event yardstick_ = vramkit::detail::create_event();
  std::chrono::duration<double, std::nano> in_pool_{};
  std::chrono::duration<double, std::nano> in_events_{};
  std::size_t calls_ = 0;
};

}  // namespace vramkit_test
