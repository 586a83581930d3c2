#pragma once

#include <vramkit/detail/pool/after_reset.hpp>
#include <vramkit/detail/pool/allocation.hpp>
#include <vramkit/detail/pool/availability.hpp>
#include <vramkit/detail/pool/deallocation.hpp>
#include <vramkit/types/live_block.hpp>

#include <algorithm>
#include <string>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// What the handles of one pool share.
class pool_state final : public account {
 public:
  pool_state(const pool_options& options, device_ledger& ledger) : core_{options, ledger, *this} {}

  [[nodiscard]] pool_core& core() noexcept { return core_; }
  [[nodiscard]] const std::string& name() const noexcept override { return core_.name; }

  /// For a stream that was remembered, and so may have ended with its context.
  void deallocate_later(stream_ref stream, CUdeviceptr address, std::size_t bytes) noexcept {
    if (core_.context.is_alive()) {
      free_block(core_, stream, address, bytes);
    } else if (core_.pages.checking) {
      free_block(core_, CU_STREAM_LEGACY, address, bytes);  // or it would be listed as a leak
    } else {
      notice_reset();
    }
  }

  void notice_reset() noexcept override { give_up_pages_if_reset(core_); }

  [[nodiscard]] pool_stats stats() const override {
    core_.context.require_same_process();
    const arena_usage usage = core_.usage();
    pool_stats now;
    now.in_use_bytes = usage.requested_bytes;
    now.rounding_bytes = usage.placed_bytes - usage.requested_bytes;
    // Another thread may have freed and trimmed since the blocks were counted.
    now.held_bytes = std::max(core_.budget.held_bytes(), usage.placed_bytes);
    now.idle_bytes = now.held_bytes - usage.placed_bytes;
    now.graph_bytes = std::min(core_.held.graph_bytes(), now.idle_bytes);
    now.peak_held_bytes = std::max(core_.budget.peak_bytes(), now.held_bytes);
    now.live_blocks = usage.blocks;
    now.rejected_frees = core_.rejected_frees;
    now.limit_bytes = core_.budget.limit();
    return now;
  }

  [[nodiscard]] std::vector<tag_usage> tags() const override {
    core_.context.require_same_process();
    return core_.watchers.tags().list();
  }

  template <class Block>
  [[nodiscard]] std::vector<Block> live_blocks() const {
    core_.context.require_same_process();
    std::vector<Block> blocks;
    core_.arenas.for_each([&](arena& next) {
      const arena_lock locked{next};
      next.for_each_block([&](const extent& block) {
        blocks.push_back({to_pointer(block.address), block.requested_bytes,
                          std::string{core_.watchers.tag_of(block)}});
      });
    });
    std::sort(blocks.begin(), blocks.end(),
              [](const Block& a, const Block& b) { return std::less<>{}(a.pointer, b.pointer); });
    return blocks;
  }

  // Freeing a segment waits for the device, so that is left to `synchronize`.
  std::size_t shed(std::size_t bytes) override {
    return core_.pages.virtual_memory ? trim(bytes, core_.kept_bytes) : 0;
  }

  [[nodiscard]] std::size_t sheddable_bytes() const override {
    return std::min(survey_free_space(core_).idle_page_bytes,
                    subtract_or_zero(core_.budget.held_bytes(), core_.kept_bytes));
  }

  bool synchronize() override {
    if (core_.budget.held_bytes() == 0) {
      return false;
    }
    const pool_scope scope{core_};
    const bool waited = core_.idle.synchronize();
    return (!core_.pages.virtual_memory && trim(SIZE_MAX, core_.kept_bytes) > 0) || waited;
  }

  std::size_t trim(std::size_t bytes, std::size_t floor) {
    if (!core_.context.is_alive()) {
      return trim_after_reset();
    }
    const pool_scope scope{core_};
    core_.held.release_done();
    core_.idle.return_loans();
    return core_.idle.shed(bytes, floor);
  }

  std::size_t synchronize_and_trim(std::size_t floor) {
    std::size_t from_guests = 0;
    if (core_.context.is_alive()) {
      const pool_scope scope{core_};
      core_.idle.synchronize();
      const donors guests{*core_.ledger, this, this};
      guests.synchronize();
      from_guests = guests.shed(SIZE_MAX);
    }
    return from_guests + trim(SIZE_MAX, floor);
  }

  void take_kept_pages() {
    const pool_scope scope{core_};
    try {
      top_up_kept_pages(core_);
    } catch (const lack_of_room& lack) {
      refuse(core_, core_.kept_bytes, lack.bound);
    }
  }

 private:
  std::size_t trim_after_reset() {
    core_.context.require_same_process();
    const std::size_t before = core_.budget.held_bytes();
    notice_reset();
    return subtract_or_zero(before, core_.budget.held_bytes());
  }

  pool_core core_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
