#pragma once

#include <vramkit/device_heap.hpp>
#include <vramkit/pool.hpp>
#include <vramkit/report.hpp>
#include <vramkit/stream.hpp>

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdlib>
#include <random>
#include <string>
#include <utility>
#include <vector>

namespace vramkit_test {

/// Fails the test, with both reports, whenever *unattributed* moves by more than is allowed.
class unattributed_watch {
 public:
  void expect_move(std::ptrdiff_t bytes, const std::string& after, std::ptrdiff_t slack = 0) {
    vramkit::memory_report now = vramkit::report();
    const bool as_expected =
        now.unattributed_bytes && last_.unattributed_bytes &&
        std::abs(*now.unattributed_bytes - *last_.unattributed_bytes - bytes) <= slack;
    if (!as_expected && ++failures_ <= 5) {
      ADD_FAILURE() << "unattributed should move by " << bytes << " bytes after " << after
                    << "\nbefore:\n"
                    << last_ << "after:\n"
                    << now;
    }
    last_ = std::move(now);
  }

  [[nodiscard]] const vramkit::memory_report& last() const { return last_; }

 private:
  vramkit::memory_report last_ = vramkit::report();
  int failures_ = 0;
};

/// 3,000 seeded allocations, frees and trims on two pools, with a new stream and a heap reservation
/// among them. `at_step` is called after each.
template <class AtStep>
void run_report_script(unattributed_watch& watch, AtStep at_step) {
  struct block {
    vramkit::pool pool;
    void* address;
    std::size_t bytes;
  };
  std::vector<vramkit::pool> pools{vramkit::pool::create(), vramkit::pool::create()};
  std::vector<vramkit::stream> streams(2);
  std::vector<block> live;
  std::mt19937_64 random{2024};
  watch.expect_move(0, "creating pools and streams");

  for (int step = 1; step <= 3000; ++step) {
    vramkit::pool& pool = pools[random() % pools.size()];
    const vramkit::stream stream = streams[random() % streams.size()];
    const auto choice = random() % 100;
    if (choice < 50 || live.empty()) {
      const std::size_t scale = std::size_t{64} << (random() % 21);  // up to 64 MiB
      const std::size_t bytes = 1 + random() % scale;
      live.push_back({pool, pool.allocate(stream, bytes), bytes});
    } else if (choice < 95) {
      std::swap(live[random() % live.size()], live.back());
      live.back().pool.deallocate(stream, live.back().address, live.back().bytes);
      live.pop_back();
    } else if (choice < 98) {
      pool.trim();
    } else {
      pool.synchronize_and_trim();
    }
    watch.expect_move(0, "step " + std::to_string(step) + ", choice " + std::to_string(choice));
    if (step == 500) {
      streams.resize(12);
      watch.expect_move(0, "creating more streams");
    }
    if (step == 1000) {
      vramkit::reserve_device_heap(std::size_t{512} << 20U);
      watch.expect_move(0, "reserving the heap");
    }
    at_step(step);
  }
  for (block& each : live) {
    each.pool.deallocate(streams.front(), each.address, each.bytes);
  }
}

}  // namespace vramkit_test
