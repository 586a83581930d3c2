#pragma once

#include <vramkit/detail/pages/window.hpp>
#include <vramkit/detail/pool/free_runs.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <utility>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Serves a request that fits no hole from idle pages, wherever they lie. Owns an arena's windows,
/// under the arena's lock.
///
/// The pages are withheld at home and used through a window, and go home when the block is freed.
/// So placement never depends on past moves: a workload that repeats finds the same pages idle, and
/// their window still mapped.
class stitcher {
 public:
  /// Windows that close go to `leaving`.
  stitcher(ordered_space& space, const mapped_range& range, std::size_t unit, departures& leaving)
      : space_{&space}, range_{&range}, unit_{unit}, leaving_{&leaving} {}

  /// A withheld extent of `bytes`, or null if no further window is to be had. `idle` holds
  /// enough. Needs the context to be current, and a `relaxed_capture_scope`.
  extent* stitch(const reach& usable, const std::vector<idle_page>& idle, std::size_t bytes) {
    choice chosen = find_window(idle, bytes);
    if (chosen.through == nullptr) {
      if (!evict_windows()) {
        return nullptr;
      }
      try {
        chosen = open_window(idle, bytes);
      } catch (const lack_of_room&) {
        return nullptr;
      }
    }
    const std::vector<free_run> stretches = join_neighbours(std::move(chosen.pages));
    for (const free_run& stretch : stretches) {
      wait_for(stretch, usable);
    }
    cached_window& through = *chosen.through;
    through.forget_uses([](lane_ticket use) { return use.is_done(); });
    through.uses.reserve(through.uses.size() + through.live_blocks + 1);
    space_->extents().reserve((2 * stretches.size()) + 1);
    extent* block = space_->extents().add_range(chosen.address, bytes);
    for (const free_run& stretch : stretches) {
      extent* home = space_->extents().take(stretch.first, stretch.begin, stretch.end);
      home->next = std::exchange(block->first_home, home);
    }
    ++through.live_blocks;
    through.last_use = ++use_count_;
    return block;
  }

  /// Sends a freed block's pages home, behind the domain's work.
  [[gnu::noinline]] void unstitch(extent* freed, lane& own) noexcept {
    while (extent* home = freed->first_home) {
      freed->first_home = home->next;
      space_->release(home, own);
    }
    auto through = windows_.begin();
    while (!through->mapping.contains(freed->address)) {
      ++through;
    }
    through->forget_uses([&](lane_ticket use) { return use.on == &own; });
    VRAMKIT_ASSERT(through->uses.size() < through->uses.capacity(), "a block reserves its use");
    through->uses.push_back({&own, own.holes->close_ticket()});
    --through->live_blocks;
    freed->before = nullptr;
    space_->extents().remove_range(freed);
  }

  /// Takes pages that no work can touch out of every window. They are in address order.
  void hide(const std::vector<idle_page>& pages) noexcept {
    windows_.remove_if([&](cached_window& known) {
      known.mapping.hide_if([&](const page& shown) { return find_idle(pages, &shown) != nullptr; },
                            *leaving_);
      VRAMKIT_ASSERT(!known.mapping.is_closed() || known.live_blocks == 0,
                     "a live block's pages are not idle");
      return known.mapping.is_closed();
    });
  }

  void validate() const {
    for (const cached_window& known : windows_) {
      for (const window::slot& slot : known.mapping.slots()) {
        require_invariant(
            slot.shown == nullptr || range_->pages().count(slot.shown->address()) == 1,
            "a window shows only its arena's pages");
      }
    }
  }

 private:
  struct cached_window {
    cached_window(std::size_t bytes, std::size_t alignment) : mapping{bytes, alignment} {}

    template <class Predicate>
    void forget_uses(const Predicate& chosen) noexcept {
      uses.erase(std::remove_if(uses.begin(), uses.end(), chosen), uses.end());
    }

    bool is_unused() {
      if (live_blocks != 0) {
        return false;
      }
      for (const lane_ticket use : uses) {
        use.on->progress.poll();
      }
      forget_uses([](lane_ticket use) { return use.is_done(); });
      return uses.empty();
    }

    window mapping;
    std::vector<lane_ticket> uses;  // of freed blocks, one for each lane
    std::size_t live_blocks = 0;
    std::uint64_t last_use = 0;
  };

  struct choice {
    cached_window* through = nullptr;
    CUdeviceptr address = 0;
    std::vector<idle_page> pages;
  };

  /// Oldest window first, so that newer windows never change an earlier choice.
  [[gnu::flatten]] choice find_window(const std::vector<idle_page>& idle, std::size_t bytes) {
    choice found;
    for (cached_window& known : windows_) {
      found.pages.clear();
      for (const window::slot& slot : known.mapping.slots()) {
        const idle_page* available = find_idle(idle, slot.shown);
        if (available == nullptr) {
          found.pages.clear();
          continue;
        }
        if (found.pages.empty()) {
          found.address = slot.address;
        }
        found.pages.push_back(*available);
        if (slot.address + slot.shown->bytes() - found.address >= bytes) {
          found.through = &known;
          return found;
        }
      }
    }
    return {};
  }

  /// Takes the largest pages, which need the fewest mappings.
  [[gnu::cold]] choice open_window(std::vector<idle_page> idle, std::size_t bytes) {
    sort_pages(idle, [](const page& a, const page& b) {
      return a.bytes() != b.bytes() ? a.bytes() > b.bytes() : by_address(a, b);
    });
    std::size_t count = 0;
    std::size_t total = 0;
    for (auto next = idle.begin(); total < bytes; ++next) {
      // The rest of the last page serves nobody, so end on the smallest that will do.
      const std::size_t missing = bytes - total;
      for (auto other = next; next->idle->bytes() > missing && other != idle.end(); ++other) {
        if (other->idle->bytes() >= missing && other->idle->bytes() < next->idle->bytes()) {
          std::iter_swap(next, other);
        }
      }
      ++count;
      total += next->idle->bytes();
    }
    idle.resize(count);
    cached_window& opened = windows_.emplace_back(total, unit_);
    try {
      opened.mapping.show(
          count, [&](std::size_t index) { return idle[index].idle; }, range_->budget());
    } catch (...) {
      opened.mapping.close(*leaving_);
      windows_.pop_back();
      throw;
    }
    return {&opened, opened.mapping.slots().front().address, std::move(idle)};
  }

  /// Keeps the windows to a few times the pages. False if too many are still in use for that.
  [[gnu::cold]] bool evict_windows() {
    const std::size_t allowed = (4 * range_->pages().size()) + 64;
    std::size_t slots = 0;
    for (const cached_window& known : windows_) {
      slots += known.mapping.slots().size();
    }
    while (slots > allowed) {
      auto oldest = windows_.end();
      for (auto next = windows_.begin(); next != windows_.end(); ++next) {
        if ((oldest == windows_.end() || next->last_use < oldest->last_use) && next->is_unused()) {
          oldest = next;
        }
      }
      if (oldest == windows_.end()) {
        return slots <= 2 * allowed;
      }
      slots -= oldest->mapping.slots().size();
      oldest->mapping.close(*leaving_);
      windows_.erase(oldest);
    }
    return true;
  }

  /// The pages as stretches of their runs, from the highest address down.
  static std::vector<free_run> join_neighbours(std::vector<idle_page> pages) {
    sort_pages(pages, [](const page& a, const page& b) { return a.address() > b.address(); });
    std::vector<free_run> stretches;
    for (const idle_page& next : pages) {
      if (!stretches.empty() && stretches.back().first == next.first_of_run &&
          stretches.back().begin == next.idle->end()) {
        stretches.back().begin = next.idle->address();
      } else {
        stretches.push_back({next.first_of_run, next.idle->address(), next.idle->end()});
      }
    }
    return stretches;
  }

  ordered_space* space_;
  const mapped_range* range_;
  std::size_t unit_;
  departures* leaving_;
  std::list<cached_window> windows_;
  std::uint64_t use_count_ = 0;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
