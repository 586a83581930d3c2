#pragma once

#include "run/preload/watched_card.hpp"

#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace vramkit_run {

enum class block_source : std::uint8_t {
  driver,       ///< plain and pitched memory, and arrays
  page,         ///< `cuMemCreate`, which outlives contexts
  async_pool,   ///< the driver's
  own_pool,     ///< `--pool`
  own_segment,  ///< what `--pool` holds, of which the launcher hears only through the row
};

struct block {
  watched_card* card = nullptr;
  block_source source = block_source::driver;
  std::size_t bytes = 0;
  CUcontext context = nullptr;
  site_id site = unknown_site;
  /// A page lives while it has a handle or a mapping.
  unsigned references = 1;
  /// With whatever padding the driver may add, in whole pages.
  std::size_t most_bytes = 0;

  /// What it is sure to add to the row. Small blocks share pages.
  [[nodiscard]] std::size_t own_bytes() const {
    const bool is_pooled = source == block_source::async_pool || source == block_source::own_pool;
    return is_pooled ? 0 : bytes;
  }

  /// A small one may take a new page, or none.
  [[nodiscard]] row_change rise() const {
    using namespace vramkit::detail;
    constexpr std::size_t largest_shared_bytes = std::size_t{1} << 20U;
    const std::size_t least = own_bytes() <= largest_shared_bytes ? own_bytes() : as_charged(bytes);
    return {static_cast<std::ptrdiff_t>(least),
            static_cast<std::ptrdiff_t>(subtract_or_zero(most_bytes, least))};
  }
};

/// Owns the records of the program's live blocks, by address or handle, under its own lock. A block
/// is taken out before the driver frees it, since another thread may get its address at once.
class block_table {
 public:
  using entry = std::pair<std::uint64_t, block>;

  /// The first block of a segment has the segment's address.
  static std::uint64_t key_of_segment(std::uint64_t address) { return ~address; }

  /// Finds the block's call site, so call it on the thread that allocated. The launcher hears of
  /// the block only after `end_call` has told it of a row that holds the block.
  template <class Step>
  void add(std::uint64_t key, block made, CUstream stream, const Step& end_call) {
    // A pool serves a small block in less time than it takes to walk the stack.
    const bool is_quick = made.own_bytes() == 0 && made.bytes < (std::size_t{1} << 20U);
    if (made.source == block_source::own_segment) {
      key = key_of_segment(key);
    } else {
      made.site = is_quick ? small_blocks_site : made.card->sites.here();
    }
    keep({key, made}, stream);
    end_call();
    tell(note_type::allocated, {key, made}, stream);
  }

  void add(std::uint64_t key, const block& made, CUstream stream = nullptr) {
    add(key, made, stream, [] {});
  }

  void put_back(const entry& taken, CUstream stream = nullptr) {
    keep(taken, stream);
    tell(note_type::allocated, taken, stream);
  }

  /// Drops one reference, and returns the block if that was its last.
  std::optional<entry> take(std::uint64_t key, CUstream stream = nullptr) {
    std::unique_lock lock{mutex_};
    const auto found = blocks_.find(key);
    if (found == blocks_.end() || --found->second.references != 0) {
      return std::nullopt;
    }
    entry taken = *found;
    taken.second.references = 1;
    blocks_.erase(found);
    lock.unlock();
    end(note_type::freed, taken, stream);
    return taken;
  }

  /// Says whether there is such a block.
  bool add_reference(std::uint64_t key) {
    const std::lock_guard lock{mutex_};
    const auto found = blocks_.find(key);
    return found != blocks_.end() && ++found->second.references != 0;
  }

  [[nodiscard]] bool has(std::uint64_t key) {
    const std::lock_guard lock{mutex_};
    return blocks_.count(key) != 0;
  }

  /// Returns those that ended with the context.
  std::vector<entry> abandon(CUcontext ended) {
    const std::lock_guard lock{mutex_};
    std::vector<entry> abandoned;
    for (auto at = blocks_.begin(); at != blocks_.end();) {
      if (at->second.context == ended) {
        end(note_type::abandoned, abandoned.emplace_back(*at), nullptr);
        at = blocks_.erase(at);
      } else {
        ++at;
      }
    }
    return abandoned;
  }

 private:
  void keep(const entry& live, CUstream stream) {
    {
      const std::lock_guard lock{mutex_};
      // A graph may have freed the block that had this address, with no call to show it.
      if (const auto [at, is_new] = blocks_.insert(live); !is_new) {
        end(note_type::freed, *at, stream);
        at->second = live.second;
      }
    }
    live.second.card->ledger.add_pages(live.second.own_bytes());
  }

  static void end(note_type how, const entry& ended, CUstream stream) {
    ended.second.card->ledger.remove_pages(ended.second.own_bytes());
    tell(how, ended, stream);
  }

  static void tell(note_type what, const entry& subject, CUstream stream) {
    const auto& [key, known] = subject;
    if (known.source == block_source::own_segment) {
      return;
    }
    note next = note::of(what);
    next.kind = known.source == block_source::async_pool ? memory_kind::async_pool
                                                         : memory_kind::allocations;
    next.body.address = key;
    next.body.bytes = static_cast<std::ptrdiff_t>(known.bytes);
    next.body.stream = reinterpret_cast<std::uintptr_t>(stream);
    next.body.thread = vramkit::detail::thread_serial();
    next.body.site = known.site;
    known.card->member.post(next);
  }

  std::mutex mutex_;
  std::map<std::uint64_t, block> blocks_;
};

}  // namespace vramkit_run
