#pragma once

// PyTorch's own allocator takes a segment that fits just the block in hand, and can never join two.
// So a graph often keeps twice its peak. But a capture repeats its warm-up, which tells what comes
// next. Trying that on a model of the allocator shows where a larger segment spares later ones.

#include "recent_requests.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

namespace vramkit_torch {

inline constexpr std::size_t default_middling_segment_bytes = 20 * most_small_bytes;

/// What the native allocator takes, by default, for a block that fits nowhere.
constexpr std::size_t native_segment_bytes(std::size_t block_bytes) noexcept {
  constexpr std::size_t step = 2 * most_small_bytes;
  if (block_bytes <= most_small_bytes) {
    return step;
  }
  return block_bytes < 5 * step ? default_middling_segment_bytes : round_up(block_bytes, step);
}

struct segment_piece {
  std::size_t bytes = 0;
  std::uintptr_t live_address = 0;  // 0 if it is free
  std::size_t free_from = 0;        // the plan's own: a request's number in the warm-up
};

/// In the order of their addresses.
using segment_layout = std::vector<segment_piece>;

/// For one large request that fits nowhere in a graph's pool. Owns copies of the requests.
class segment_plan {
 public:
  /// `captured` are the requests before this one.
  segment_plan(std::vector<past_request> warm_up, std::vector<past_request> captured,
               std::size_t bytes)
      : warm_up_{std::move(warm_up)}, captured_{std::move(captured)}, bytes_{bytes} {
    captured_.push_back({0, bytes});
    for (std::size_t place = 0; place < warm_up_.size(); ++place) {
      if (const std::size_t matched = count_matches(place); matched > matched_) {
        place_ = place;
        matched_ = matched;
      }
    }
  }

  [[nodiscard]] bool follows_the_warm_up() const noexcept { return matched_ >= 2; }

  /// For a capture that `follows_the_warm_up`. It may yet go another way, so this is at most twice
  /// the request, and whatever it adds must save more than as much again.
  ///
  /// A warm-up that repeats itself may be several runs, of which the capture is one, or like
  /// layers. So a size must lose nothing after any period, and is judged by the first two.
  [[nodiscard]] std::size_t best_segment_bytes(std::vector<segment_layout> pool) const {
    for (segment_layout& segment : pool) {
      for (segment_piece& piece : segment) {
        piece.free_from = piece.live_address != 0 ? end_of(piece.live_address) : 0;
      }
    }
    const auto is_taken = [&](const segment_piece& piece) {
      return piece.free_from > warm_up_.size();
    };
    pool.erase(std::remove_if(pool.begin(), pool.end(),
                              [&](const segment_layout& segment) {
                                return std::all_of(segment.begin(), segment.end(), is_taken);
                              }),
               pool.end());
    constexpr std::size_t steps = 16;
    const std::size_t usual = native_segment_bytes(bytes_);
    const std::size_t period = shortest_period();
    const std::vector<std::size_t> usually = taken_by_period(pool, usual, period);
    const auto cost = [](std::size_t first, const std::vector<std::size_t>& taken) {
      return std::pair{first + ((taken[0] + taken[taken.size() > 1 ? 1 : 0]) / 2), first};
    };
    auto best = cost(usual, usually);
    for (std::size_t step = 1, tried = usual; step <= steps; ++step) {
      const std::size_t first = native_segment_bytes(bytes_ + (bytes_ / steps * step));
      if (first > tried) {
        tried = first;
        const std::vector<std::size_t> taken = taken_by_period(pool, first, period);
        if (std::equal(taken.begin(), taken.end(), usually.begin(), std::less_equal{})) {
          best = std::min(best, cost(first, taken));
        }
      }
    }
    return best.second;
  }

 private:
  /// How many of the capture's latest requests are like the warm-up's up to that one.
  [[nodiscard]] std::size_t count_matches(std::size_t place) const noexcept {
    const std::size_t most = std::min(place + 1, captured_.size());
    std::size_t back = 0;
    while (back < most && warm_up_[place - back].bytes == latest(back).bytes) {
      ++back;
    }
    return back;
  }

  [[nodiscard]] const past_request& latest(std::size_t back) const noexcept {
    return captured_[captured_.size() - 1 - back];
  }

  /// The first of the warm-up's requests that the capture has repeated.
  [[nodiscard]] std::size_t start() const noexcept { return place_ + 1 - matched_; }

  /// Of the warm-up from there on, in requests.
  [[nodiscard]] std::size_t shortest_period() const noexcept {
    const std::size_t all = warm_up_.size() - start();
    const past_request* const first = &warm_up_[start()];
    const auto are_alike = [](const past_request& a, const past_request& b) {
      return a.bytes == b.bytes;
    };
    for (std::size_t period = matched_; 2 * period <= all; ++period) {
      if (all % period == 0 && std::equal(first + period, first + all, first, are_alike)) {
        return period;
      }
    }
    return all;
  }

  /// Once all that it made has gone, what follows may warm up for a graph in another pool.
  [[nodiscard]] std::size_t first_clear_moment() const noexcept {
    std::size_t next = start();
    for (std::size_t clear = place_ + 1; next < std::min(clear, warm_up_.size()); ++next) {
      clear = std::max(clear, warm_up_[next].ended_before);
    }
    return next;
  }

  /// A live block ends as its twin in the warm-up did, or else never.
  [[nodiscard]] std::size_t end_of(std::uintptr_t address) const noexcept {
    for (std::size_t back = 1; back < matched_; ++back) {
      if (latest(back).address == address) {
        return std::max(warm_up_[place_ - back].ended_before, place_ + 1);
      }
    }
    return SIZE_MAX;
  }

  /// What the new segment and all later ones come to at the end of each period. Never empty.
  [[nodiscard]] std::vector<std::size_t> taken_by_period(std::vector<segment_layout> pool,
                                                         std::size_t first,
                                                         std::size_t period) const {
    pool.push_back({{first}});
    std::vector<std::size_t> taken{first};
    for (std::size_t now = place_, end = first_clear_moment(); now < end; ++now) {
      if (now == start() + (taken.size() * period)) {
        taken.push_back(taken.back());
      }
      while (!take_best_fit(pool, now)) {
        pool.push_back({{native_segment_bytes(warm_up_[now].bytes)}});
        taken.back() += pool.back().front().bytes;
      }
    }
    return taken;
  }

  bool take_best_fit(std::vector<segment_layout>& pool, std::size_t now) const {
    const past_request& wanted = warm_up_[now];
    segment_layout* home = nullptr;
    segment_layout::iterator best;
    for (segment_layout& segment : pool) {
      for (auto piece = segment.begin(); piece != segment.end(); ++piece) {
        if (piece->free_from > now) {
          continue;
        }
        while (piece + 1 != segment.end() && piece[1].free_from <= now) {
          piece->bytes += piece[1].bytes;
          segment.erase(piece + 1);
        }
        if (piece->bytes >= wanted.bytes && (home == nullptr || piece->bytes < best->bytes)) {
          home = &segment;
          best = piece;
        }
      }
    }
    if (home == nullptr) {
      return false;
    }
    best->free_from = wanted.ended_before;
    if (const std::size_t rest = best->bytes - wanted.bytes; rest > most_small_bytes) {
      best->bytes = wanted.bytes;
      home->insert(best + 1, {rest});
    }
    return true;
  }

  std::vector<past_request> warm_up_;
  std::vector<past_request> captured_;
  std::size_t bytes_;
  std::size_t place_ = 0;  // of this request's twin in the warm-up
  std::size_t matched_ = 0;
};

}  // namespace vramkit_torch
