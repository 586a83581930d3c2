#pragma once

#include <vramkit/detail/pool/escalation.hpp>

#include <atomic>
#include <cstdio>
#include <stdexcept>
#include <string>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

inline constexpr std::size_t max_alignment = 2_MiB;

/// What the handles of one pool share.
class pool_state final : public account {
 public:
  pool_state(const pool_options& options, device_ledger& ledger) : core_{options, ledger} {}

  [[nodiscard]] pool_core& core() noexcept { return core_; }
  [[nodiscard]] const std::string& name() const noexcept override { return core_.name; }

  CUdeviceptr allocate(stream_ref stream, std::size_t bytes, std::size_t alignment) {
    if (bytes - 1 >= max_extent_bytes || !is_power_of_two(alignment) || alignment > max_alignment) {
      return allocate_nothing(bytes, alignment);
    }
    const request wanted{streams_.identify(stream), round_up(bytes, granule_bytes), alignment,
                         bytes};
    if (wanted.stream.capturing) {
      refuse_capture();
    }
    arena_lock home = core_.arenas.lock_for(wanted.bytes);
    const CUdeviceptr address = home.mutex()->allocate(wanted);
    home.unlock();
    return address != 0 ? address : allocate_slowly(*home.mutex(), wanted);
  }

  void deallocate(stream_ref stream, CUdeviceptr address, std::size_t bytes) noexcept {
    if (address == 0) {
      return;
    }
    stream_identity identity;
    try {
      identity = streams_.glance(stream);
    } catch (const std::exception&) {
      identity = {};
    }
    const arena_set::located_block found = core_.arenas.locate(address, bytes);
    if (found.block == nullptr || found.block->requested_bytes != bytes) {
      reject_free(address, bytes, found.block);
      return;
    }
    arena& home = *found.home.mutex();
    if (identity.capturing || !home.try_free(found.block, identity)) {
      free_slowly(home, found.block, identity);
    }
  }

  [[nodiscard]] pool_stats stats() const override {
    const arena_usage usage = core_.usage();
    pool_stats now;
    now.in_use_bytes = usage.requested_bytes;
    now.rounding_bytes = usage.placed_bytes - usage.requested_bytes;
    // Another thread may have freed and trimmed since the blocks were counted.
    now.held_bytes = std::max(core_.budget.held_bytes(), usage.placed_bytes);
    now.idle_bytes = now.held_bytes - usage.placed_bytes;
    now.peak_held_bytes = std::max(core_.budget.peak_bytes(), now.held_bytes);
    now.live_blocks = usage.blocks;
    now.rejected_frees = rejected_frees_;
    now.limit_bytes = core_.budget.limit();
    return now;
  }

  std::size_t shed(std::size_t bytes) override {
    return core_.pages.virtual_memory ? trim(bytes, core_.kept_bytes) : 0;
  }

  std::size_t trim(std::size_t bytes, std::size_t floor) {
    const pool_scope scope{core_};
    core_.idle.return_loans();
    return core_.idle.shed(bytes, floor);
  }

  std::size_t synchronize_and_trim(std::size_t floor) {
    const pool_scope scope{core_};
    core_.idle.synchronize();
    return trim(SIZE_MAX, floor);
  }

  void take_kept_pages() {
    const pool_scope scope{core_};
    try {
      top_up_kept_pages();
    } catch (const lack_of_room& lack) {
      escalation{core_, *this, {{}, core_.kept_bytes, granule_bytes, core_.kept_bytes}}.refuse(
          lack.bound);
    }
  }

 private:
  [[gnu::noinline]] CUdeviceptr allocate_slowly(arena& home, const request& wanted) {
    const pool_scope scope{core_};
    try {
      return escalation{core_, *this, wanted}.allocate(home);
    } catch (...) {
      // Kept pages may have been given up to make room, in vain.
      try {
        top_up_kept_pages();
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first one counts
      }
      throw;
    }
  }

  [[gnu::noinline]] void free_slowly(arena& home, extent* block, stream_identity stream) noexcept {
    if (stream.capturing) {
      home.keep_for_good(block);  // the graph may use it on every replay
      return;
    }
    lane* own = &home.space().lanes().unknown();
    try {
      if (stream.handle != nullptr) {
        streams_.read_id(stream);
        own = &home.space().lane_of(stream);
      }
    } catch (const foreign_stream& misuse) {
      static_cast<void>(std::fprintf(
          stderr, "%s, so the block that was freed on it is never reused\n", misuse.what()));
      home.keep_for_good(block);
      return;
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the unknown lane takes it
    }
    home.free(block, *own, stream);
  }

  void top_up_kept_pages() {
    arena& large = core_.arenas.large();
    const arena_lock locked{large};
    if (const std::size_t missing = subtract_or_zero(core_.kept_bytes, core_.budget.held_bytes())) {
      growth{large.space(), large.pages(), large.space().settled()}.add_hole(missing, missing);
      core_.budget.note_peak();
    }
  }

  [[gnu::noinline]] CUdeviceptr allocate_nothing(std::size_t bytes, std::size_t alignment) {
    if (!is_power_of_two(alignment) || alignment > max_alignment) {
      throw std::invalid_argument{"vramkit: bad alignment " + std::to_string(alignment) +
                                  ": it must be a power of two, and at most 2 MiB"};
    }
    if (bytes > max_request_bytes) {
      throw std::length_error{"vramkit: size overflow: " + std::to_string(bytes) +
                              " bytes is more than any device has. Was a negative size converted?"};
    }
    if (bytes > 0) {
      const pool_scope scope{core_};
      const room left = core_.budget.room_to_grow();
      escalation{core_, *this, {{}, bytes, alignment, bytes}}.refuse(
          bytes > left.bytes ? left.bound : memory_bound::address_space);
    }
    return 0;
  }

  [[noreturn, gnu::noinline]] static void refuse_capture() {
    throw error{error_cause::capturing,
                "cannot allocate on a stream that is capturing a graph: allocate before the "
                "capture begins"};
  }

  [[gnu::noinline]] void reject_free(CUdeviceptr address, std::size_t bytes,
                                     const extent* block) noexcept {
    ++rejected_frees_;
    static_cast<void>(
        block == nullptr
            ? std::fprintf(stderr,
                           "vramkit: deallocate(0x%llx, %zu) ignored: no live block of this pool "
                           "starts there (a double free or a foreign pointer)\n",
                           address, bytes)
            : std::fprintf(stderr,
                           "vramkit: deallocate(0x%llx, %zu) ignored: wrong size, the block there "
                           "has %zu bytes\n",
                           address, bytes, static_cast<std::size_t>(block->requested_bytes)));
  }

  pool_core core_;
  stream_reader streams_{core_.context};
  std::atomic<std::size_t> rejected_frees_{0};
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
