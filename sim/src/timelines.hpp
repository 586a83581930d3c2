#pragma once

#include <vramkit_sim/sim.hpp>

#include <algorithm>
#include <cstdint>
#include <random>
#include <utility>
#include <vector>

namespace vramkit_sim::detail {

/// Each stream and each gate has a lane. Ticks rise over all lanes, so a lane can be used again:
/// whatever still names its earlier ticks finds them observed.
using lane_id = std::uint32_t;

/// One piece of work.
struct mark {
  lane_id lane = 0;
  std::uint64_t tick = 0;
  std::uint64_t due = 0;  ///< when it finishes unprompted
};

/// For each lane, the last work that is known to come first. What the host has observed comes
/// before everything, and may be left out.
class vector_clock {
 public:
  [[nodiscard]] const mark* find(lane_id lane) const {
    const auto at = std::lower_bound(marks_.begin(), marks_.end(), lane, precedes);
    return at != marks_.end() && at->lane == lane ? &*at : nullptr;
  }

  void include(const mark& work) {
    const auto at = std::lower_bound(marks_.begin(), marks_.end(), work.lane, precedes);
    if (at == marks_.end() || at->lane != work.lane) {
      marks_.insert(at, work);
    } else if (at->tick < work.tick) {
      *at = work;
    }
  }

 private:
  friend class timelines;
  static bool precedes(const mark& work, lane_id lane) { return work.lane < lane; }

  std::vector<mark> marks_;  // sorted by lane
};

/// What was queued, what has finished, and what the host has seen finish.
class timelines {
 public:
  void set_progress(progress mode, std::uint64_t seed) {
    mode_ = mode;
    random_.seed(seed);
    if (mode != progress::manual) {
      finish_all();
    }
  }

  void advance_time() { ++now_; }

  lane_id open_lane(std::uint64_t stream_id) {
    if (free_lanes_.empty()) {
      free_lanes_.push_back(static_cast<lane_id>(lanes_.size()));
      lanes_.emplace_back();
    }
    const lane_id id = free_lanes_.back();
    free_lanes_.pop_back();
    lanes_[id].stream_id = stream_id;
    return id;
  }

  /// The lane's stream is gone, but its work goes on.
  void retire_lane(lane_id id, vector_clock last) {
    if (lanes_[id].observed == lanes_[id].queued) {
      free_lanes_.push_back(id);
      return;
    }
    retired_.emplace_back(id, std::move(last));
    if (retired_.size() >= next_sweep_) {
      sweep_retired();
    }
  }

  [[nodiscard]] std::uint64_t stream_id(const mark& work) const {
    return lanes_[work.lane].stream_id;
  }

  mark queue(lane_id id, vector_clock& clock) {
    mark work{id, ++last_tick_, draw_due_time()};
    if (const mark* previous = clock.find(id); previous != nullptr && !has_run(*previous)) {
      work.due = std::max(work.due, previous->due);
    }
    lanes_[id].queued = work.tick;
    clock.include(work);
    return work;
  }

  mark close_gate() {
    const mark closed{open_lane(0), ++last_tick_, 0};
    lanes_[closed.lane].queued = closed.tick;
    lanes_[closed.lane].is_closed_gate = true;
    return closed;
  }

  void open_gate(const mark& closed) {
    lanes_[closed.lane].is_closed_gate = false;
    release_lane(closed.lane);
  }

  void join(vector_clock& into, const vector_clock& from) {
    if (from.marks_.empty()) {
      return;
    }
    merged_.clear();
    auto mine = into.marks_.cbegin();
    const auto keep = [&](const mark& work) {
      if (!is_observed(work)) {
        merged_.push_back(work);
      }
    };
    for (const mark& theirs : from.marks_) {
      for (; mine != into.marks_.cend() && mine->lane < theirs.lane; ++mine) {
        keep(*mine);
      }
      if (mine != into.marks_.cend() && mine->lane == theirs.lane) {
        keep(mine->tick > theirs.tick ? *mine : theirs);
        ++mine;
      } else {
        keep(theirs);
      }
    }
    std::for_each(mine, into.marks_.cend(), keep);
    into.marks_ = merged_;
  }

  [[nodiscard]] bool is_observed(const mark& work) const {
    return work.tick <= lanes_[work.lane].observed;
  }

  [[nodiscard]] bool comes_before(const mark& work, const vector_clock& clock) const {
    if (is_observed(work)) {
      return true;
    }
    const mark* known = clock.find(work.lane);
    return known != nullptr && known->tick >= work.tick;
  }

  [[nodiscard]] bool is_held(const vector_clock& clock) const {
    return std::any_of(clock.marks_.begin(), clock.marks_.end(), [&](const mark& work) {
      return lanes_[work.lane].is_closed_gate && !is_observed(work);
    });
  }

  [[nodiscard]] bool is_finished(const vector_clock& clock) const {
    return !is_held(clock) && std::all_of(clock.marks_.begin(), clock.marks_.end(),
                                          [&](const mark& work) { return has_run(work); });
  }

  void finish(const vector_clock& clock) {
    for (const mark& work : clock.marks_) {
      lanes_[work.lane].finished = std::max(lanes_[work.lane].finished, work.tick);
    }
  }

  void finish_all() {
    for (lane& each : lanes_) {
      each.finished = each.queued;
    }
  }

  void observe(const vector_clock& clock) {
    for (const mark& work : clock.marks_) {
      lanes_[work.lane].observed = std::max(lanes_[work.lane].observed, work.tick);
    }
  }

 private:
  struct lane {
    std::uint64_t stream_id = 0;
    std::uint64_t queued = 0;
    std::uint64_t finished = 0;
    std::uint64_t observed = 0;
    bool is_closed_gate = false;
  };

  /// Older streams that are dead and finished count as observed, which bounds every clock. That can
  /// hide a race with such a stream, and never invents one.
  static constexpr std::size_t remembered_streams = 128;

  [[nodiscard]] bool has_run(const mark& work) const {
    return work.due <= now_ || work.tick <= lanes_[work.lane].finished || is_observed(work);
  }

  std::uint64_t draw_due_time() {
    if (mode_ != progress::random_lag) {
      return mode_ == progress::manual ? forever : 0;
    }
    const std::uint64_t bits = random_();
    return now_ + ((bits >> 3) % (std::uint64_t{2} << (bits % 8)));  // log-uniform, under 256
  }

  void release_lane(lane_id id) {
    lanes_[id].observed = lanes_[id].queued;
    free_lanes_.push_back(id);
  }

  void sweep_retired() {
    std::vector<std::pair<lane_id, vector_clock>> kept;
    std::size_t younger = retired_.size();
    for (auto& [id, last] : retired_) {
      const bool is_old = --younger >= remembered_streams;
      if (lanes_[id].observed == lanes_[id].queued || (is_old && is_finished(last))) {
        release_lane(id);
      } else {
        kept.emplace_back(id, std::move(last));
      }
    }
    retired_ = std::move(kept);
    next_sweep_ = 2 * std::max(remembered_streams, retired_.size());
  }

  std::vector<lane> lanes_;
  std::vector<lane_id> free_lanes_;
  std::vector<std::pair<lane_id, vector_clock>> retired_;  // oldest first
  std::size_t next_sweep_ = 2 * remembered_streams;
  std::vector<mark> merged_;
  std::uint64_t last_tick_ = 0;
  std::uint64_t now_ = 0;
  progress mode_ = progress::immediate;
  std::mt19937_64 random_;
};

}  // namespace vramkit_sim::detail
