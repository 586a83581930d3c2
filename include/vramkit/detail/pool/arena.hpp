#pragma once

#include <vramkit/detail/placement/block_table.hpp>
#include <vramkit/detail/pool/spin_lock.hpp>
#include <vramkit/detail/pool/supply.hpp>

#include <atomic>
#include <map>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

struct arena_usage {
  std::size_t requested_bytes = 0;
  std::size_t placed_bytes = 0;
  std::size_t blocks = 0;
};

/// Pages and the blocks on them, under one lock, which the caller holds for every other call.
class arena {
 public:
  arena(CUcontext context, const backing_options& options)
      : space_{context}, supply_{space_, options} {}

  bool try_lock() noexcept { return lock_.try_lock(); }
  void lock() noexcept { lock_.lock(); }
  void unlock() noexcept { lock_.unlock(); }

  /// The thread that allocated here last. Needs no lock.
  std::atomic<const void*>& last_user() noexcept { return last_user_; }

  [[nodiscard]] const arena_usage& usage() const noexcept { return usage_; }
  [[nodiscard]] std::size_t backed_bytes() const noexcept { return supply_.pages().bytes(); }
  [[nodiscard]] std::size_t lent_bytes() const noexcept { return lent_bytes_; }
  [[nodiscard]] ordered_space& space() noexcept { return space_; }
  [[nodiscard]] backing& pages() noexcept { return supply_.pages(); }

  /// The fast path: 0 if no single hole fits.
  CUdeviceptr allocate(const request& wanted) {
    lane& own = space_.lane_of(wanted.stream);
    if (&own != turn_) {
      begin_turn(own);
    }
    ++turn_length_;
    blocks_.reserve_one();
    space_.extents().reserve(2);
    extent* taken = space_.take_fit(own, wanted.bytes, wanted.alignment);
    return taken == nullptr ? 0 : hand_out(taken, extent::live, wanted);
  }

  /// The slow path: 0 if `most` is not enough, or `lack_of_room` if growth is refused.
  CUdeviceptr allocate(const request& wanted, effort most, bool pressed) {
    blocks_.reserve_one();
    const supply::found found = supply_.find(wanted, most, pressed, frees_);
    if (found.space == nullptr) {
      return 0;
    }
    return hand_out(found.space, found.stitched ? extent::stitched : extent::live, wanted);
  }

  [[nodiscard]] extent* find(CUdeviceptr address) const noexcept { return blocks_.find(address); }

  void free(extent* block, lane& own, const stream_identity& stream) noexcept {
    blocks_.remove(block);
    usage_.requested_bytes -= block->requested_bytes;
    usage_.placed_bytes -= block->bytes();
    --usage_.blocks;
    ++frees_;
    if (block->owner == extent::stitched) {
      supply_.windows().unstitch(block, own);
      space_.record(own, stream);
      return;
    }
    space_.release(block, own);
    space_.finish_free(own, stream, max_tail_bytes(own));
  }

  /// Takes a block from its user, yet never reuses it. It stays counted as in use.
  void keep_for_good(extent* block) noexcept {
    blocks_.remove(block);
    block->owner = extent::withheld;
  }

  /// See `supply::shed`.
  template <class Predicate>
  void shed(std::size_t wanted, std::size_t allowed, const Predicate& chosen, page_set& out) {
    end_turn();  // shedding settles every hole, and the next user should have them back
    supply_.shed(wanted, allowed, chosen, out);
  }

  /// Space for another arena to use as a page, or 0.
  CUdeviceptr lend(const request& wanted) {
    std::map<CUdeviceptr, extent*> entry{{0, nullptr}};
    auto loan = entry.extract(entry.begin());
    extent* taken = supply_.find(wanted, effort::join_holes, false, frees_).space;
    if (taken == nullptr) {
      return 0;
    }
    loan.key() = taken->address;
    loan.mapped() = taken;
    loans_.insert(std::move(loan));
    lent_bytes_ += taken->bytes();
    return taken->address;
  }

  /// Ends a loan. Unless its work is `settled`, the space waits for the next context-wide wait.
  void take_back(CUdeviceptr address, bool settled) noexcept {
    extent* lent = loans_.extract(address).mapped();
    lent_bytes_ -= lent->bytes();
    if (settled) {
      space_.extents().release(lent, space_.settled(), 0);
    } else {
      space_.release(lent, space_.lanes().unknown());
    }
  }

  /// Uses what `lend` gave for the same request as a page.
  void borrow(CUdeviceptr address, const request& loan) {
    lane& own = space_.lane_of(loan.stream);
    space_.release(supply_.pages().add_loan(address, loan.bytes), own);
    space_.record(own, loan.stream);
  }

 private:
  static constexpr std::size_t long_turn = 8;

  /// Where streams take long turns at large blocks, each inherits the finished holes of the others,
  /// and so places its blocks as tightly as one stream would.
  [[gnu::noinline]] void begin_turn(lane& own) {
    if (supply_.pages().options().pages_vary && turn_length_ >= long_turn) {
      space_.inherit(own);
    }
    turn_ = &own;
    turn_length_ = 0;
  }

  void end_turn() noexcept {
    turn_ = nullptr;
    turn_length_ = long_turn;
  }

  CUdeviceptr hand_out(extent* block, std::uint32_t kind, const request& wanted) noexcept {
    block->owner = kind;
    block->requested_bytes = wanted.requested_bytes;
    blocks_.insert(block);
    usage_.requested_bytes += wanted.requested_bytes;
    usage_.placed_bytes += wanted.bytes;
    ++usage_.blocks;
    return block->address;
  }

  /// A tail is lost to other streams and to `trim`: keep it small, above all where streams share,
  /// and leave none after a clear-out.
  std::size_t max_tail_bytes(const lane& own) noexcept {
    if (usage_.blocks == 0 && frees_ - std::exchange(frees_when_empty_, frees_) >= 16) {
      end_turn();
      return 0;
    }
    if (&own != last_lane_) {
      last_lane_ = &own;
      frees_at_lane_change_ = frees_;
    }
    const bool alone = frees_ - frees_at_lane_change_ > 1024;
    return std::max(1_MiB, alone ? backed_bytes() / 32 : 0);
  }

  alignas(64) spin_lock lock_;
  std::atomic<const void*> last_user_{nullptr};
  arena_usage usage_;
  std::size_t frees_ = 0;
  std::size_t frees_when_empty_ = 0;
  std::size_t frees_at_lane_change_ = 0;
  const lane* last_lane_ = nullptr;
  const lane* turn_ = nullptr;  // whose turn it is at allocating, and for how many blocks so far
  std::size_t turn_length_ = 0;
  block_table blocks_;
  ordered_space space_;
  supply supply_;
  std::map<CUdeviceptr, extent*> loans_;
  std::size_t lent_bytes_ = 0;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
