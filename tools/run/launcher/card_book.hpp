#pragma once

#include "run/journal.hpp"
#include "run/launcher/site_book.hpp"
#include "run/launcher/timeline.hpp"

#include <map>
#include <utility>

namespace vramkit_run {

struct amount {
  std::ptrdiff_t bytes = 0;
  std::ptrdiff_t blocks = 0;
};

using amounts_by_site = std::map<std::pair<site_id, memory_kind>, amount>;

struct process_row {
  std::size_t bytes = 0;
  bool is_nvmls = true;
};

/// The command's row on one card, at one moment.
struct row_state {
  std::chrono::nanoseconds time{};
  std::ptrdiff_t processes = 0;
  /// Those that have no row in NVML, and so give their own count. That may last only for a reset.
  std::ptrdiff_t own_counts = 0;
  by_kind<std::ptrdiff_t> kinds{};
  row_by_owner owned;
  amounts_by_site sites;
};

inline bool is_made_of_blocks(memory_kind kind) {
  return kind == memory_kind::allocations || kind == memory_kind::async_pool;
}

/// What all of the command's processes have on one card, now and at its peak.
class card_book {
 public:
  card_book(const card_facts& card, const site_book& sites) : facts{card}, sites_{&sites} {}

  /// Runs `change`, which is a series of the calls below. `may_lower` says whether the row or the
  /// bytes in blocks may fall. The peak is copied only then, since most changes are a new one.
  template <class Change>
  void record(std::chrono::nanoseconds time, bool may_lower, const Change& change) {
    if (may_lower && std::exchange(is_at_peak_, false)) {
      peak_ = now_;
    }
    now_.time = std::max(now_.time, time);
    history.advance(now_.time, now_.owned);
    change();
    history.add(now_.owned);
    if (!is_at_peak_ ? peak_.owned < now_.owned : now_.owned.row_bytes > highest_row_) {
      is_at_peak_ = true;
      peak_time_ = now_.owned.row_bytes > highest_row_ ? now_.time : peak_time_;
      highest_row_ = now_.owned.row_bytes;
    }
  }

  void move_row(process_row from, process_row to) {
    now_.owned.row_bytes += to.bytes - from.bytes;
    now_.processes += (to.bytes != 0 ? 1 : 0) - (from.bytes != 0 ? 1 : 0);
    now_.own_counts += (to.is_nvmls ? 0 : 1) - (from.is_nvmls ? 0 : 1);
  }

  void add_to_kind(memory_kind kind, site_id site, std::ptrdiff_t bytes) {
    now_.kinds.of(kind) += bytes;
    if (is_made_of_blocks(kind)) {
      add_to_owner(idle_owner, bytes);
    } else if (kind != memory_kind::unattributed) {
      add_to_site(kind, site, {bytes, 0});
    }
  }

  /// `sign` is 1 or -1.
  void add_block(memory_kind kind, site_id site, std::ptrdiff_t bytes, int sign) {
    now_.owned.block_bytes += static_cast<std::size_t>(sign * bytes);
    add_to_owner(idle_owner, -sign * bytes);
    add_to_site(kind, site, {sign * bytes, sign});
  }

  [[nodiscard]] row_state peak() const {
    row_state highest = is_at_peak_ ? now_ : peak_;
    highest.time = peak_time_;
    return highest;
  }

  card_facts facts;
  timeline history;
  amounts_by_site never_freed;
  std::size_t refusals = 0;

 private:
  void add_to_owner(owner_id owner, std::ptrdiff_t bytes) {
    now_.owned.owners.resize(std::max(now_.owned.owners.size(), owner + 1));
    now_.owned.owners[owner] += bytes;
  }

  void add_to_site(memory_kind kind, site_id site, amount more) {
    add_to_owner(sites_->owner(site), more.bytes);
    amount& sum = now_.sites[{site, kind}];
    sum = {sum.bytes + more.bytes, sum.blocks + more.blocks};
    if (sum.bytes == 0 && sum.blocks == 0) {
      now_.sites.erase({site, kind});
    }
  }

  const site_book* sites_;
  row_state now_;
  row_state peak_;
  bool is_at_peak_ = false;
  std::size_t highest_row_ = 0;
  std::chrono::nanoseconds peak_time_{};
};

}  // namespace vramkit_run
