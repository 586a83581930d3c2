#pragma once

#include <vramkit/detail/ledger/own_row.hpp>
#include <vramkit/detail/ledger/queried_lines.hpp>
#include <vramkit/types/device_heap.hpp>
#include <vramkit/types/memory_report.hpp>

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// The pools' pages on one device. The count lags behind the row while a page comes or goes, so
/// both moments can be told: by the lock, and by `releases`.
struct page_count {
  std::atomic<std::size_t> bytes{0};
  std::mutex growth;
  std::atomic<unsigned> releases{0};
};

/// The sum of the lines that are known, with `page_bytes` for the pools.
inline std::ptrdiff_t explained_bytes(const memory_report& lines, std::size_t page_bytes) {
  auto sum = static_cast<std::ptrdiff_t>(
      page_bytes + lines.heap_bytes + lines.stack_bytes.value_or(0) +
      lines.async_pool_bytes.value_or(0) + lines.graph_node_bytes.value_or(0) +
      lines.context_bytes.value_or(0) + lines.preexisting_bytes.value_or(0));
  for (const measured_line& line : lines.measured) {
    sum += line.bytes;
  }
  return sum;
}

/// The row less every line. Empty if a term is unknown.
inline std::optional<std::ptrdiff_t> unexplained_bytes(const memory_report& lines,
                                                       std::size_t page_bytes) {
  if (!lines.process_bytes || !lines.stack_bytes || !lines.async_pool_bytes ||
      !lines.graph_node_bytes) {
    return std::nullopt;
  }
  return static_cast<std::ptrdiff_t>(*lines.process_bytes) - explained_bytes(lines, page_bytes);
}

/// What is known about the process's row on one device, beyond the pools' pages. Owns the lines,
/// under their lock, and the open scopes, under the measurement's. All but `row` need a current
/// context on that device. Locks nest as: measurement, growth, the row's, the lines'.
class attribution {
 public:
  attribution(int device, page_count& pages, const std::atomic<std::size_t>& limit)
      : device_{device}, pages_{&pages}, limit_{&limit}, row_{device} {}

  own_row& row() noexcept { return row_; }

  /// The first time in a context, finds the row and gives what it holds a line. A caller that has
  /// just created the context passes the processes as they were listed before.
  [[gnu::cold]] void look(const std::optional<process_rows>& before_creation = {}) {
    if (has_looked()) {
      return;
    }
    if (const auto likely = row_.hold_back_at(*limit_)) {
      beside_pages_ = subtract_or_zero(*likely, pages_->bytes);
      return;
    }
    const relaxed_capture_scope relaxed;
    const row_identity identity = row_.identify(before_creation.has_value(), pages_->growth);
    if (!identity.is_known()) {
      return;
    }
    const auto rest = unexplained();
    if (!rest) {
      return;
    }
    const auto found = static_cast<std::size_t>(std::max<std::ptrdiff_t>(*rest, 0));
    const std::lock_guard lock{lines_mutex_};
    context_lines& known = current_lines();
    if (std::exchange(known.looked, true)) {
      return;
    }
    if (!before_creation) {
      known.preexisting_bytes = found;
      return;
    }
    // Pages outlive a device reset, and have their own lines.
    const std::size_t row_before = bytes_of_pid(*before_creation, identity.pid).value_or(0);
    const std::size_t earlier = std::min(found, subtract_or_zero(row_before, pages_->bytes));
    known.context_bytes = found - earlier;
    if (earlier != 0) {
      known.preexisting_bytes = earlier;
    }
  }

  /// Every line but the pools, `unattributed_bytes` and the card. Waits for no kernel.
  [[gnu::cold]] memory_report read() {
    memory_report lines;
    lines.device = device_;
    const relaxed_capture_scope relaxed;
    fill_queried_lines(lines);
    {
      const std::lock_guard lock{lines_mutex_};
      const context_lines& known = current_lines();
      lines.heap_bytes = as_charged(known.heap.granted_bytes);
      lines.context_bytes = known.context_bytes;
      lines.preexisting_bytes = known.preexisting_bytes;
      lines.measured = known.measured;
    }
    const std::size_t pages_before = pages_->bytes;
    figure<std::size_t> row = row_.bytes();
    if (row.value &&
        *row.value <= std::min(pages_before, pages_->bytes.load()) + lines.heap_bytes) {
      row = figure<std::size_t>::absent("NVML's figure, " + format_bytes(*row.value) +
                                        ", is no more than the library alone holds");
    }
    lines.process_bytes = row.value;
    if (row.value) {
      beside_pages_ = subtract_or_zero(*row.value, pages_before);
    } else {
      lines.notes.push_back(std::move(row.reason));
    }
    return lines;
  }

  /// What counts against the process's limit: the row, or else all that is known to be in it.
  [[nodiscard]] std::size_t limited_bytes(const memory_report& lines) const {
    const auto known = std::max(explained_bytes(lines, 0), std::ptrdiff_t{0});
    return lines.process_bytes.value_or(
        pages_->bytes + std::max(static_cast<std::size_t>(known), beside_pages_.load()));
  }

  /// Unexplained changes go to the line of the latest scope that is still open, whichever thread
  /// makes them. A scope is known by its name's address.
  void open_scope(const std::string& name) {
    const std::lock_guard turn{measuring_};
    settle_scopes();
    open_scopes_.emplace_back(&name);
  }
  void close_scope(const std::string& name) {
    const std::lock_guard turn{measuring_};
    settle_scopes();
    forget_scope(name);
  }
  void forget_scope(const std::string& name) noexcept {
    const std::lock_guard turn{measuring_};
    open_scopes_.remove_if([&](const std::string* open) { return open == &name; });
  }

  /// The heap that the library reserved in the current context; of 0 bytes if there is none.
  device_heap heap() {
    const std::lock_guard lock{lines_mutex_};
    return current_lines().heap;
  }
  void set_heap(const device_heap& heap) {
    const std::lock_guard lock{lines_mutex_};
    current_lines().heap = heap;
  }

 private:
  friend class measurement;

  /// Kept by the context's id, so that a device reset opens a new one.
  struct context_lines {
    unsigned long long context_id = 0;
    bool looked = false;
    std::optional<std::size_t> context_bytes;
    std::optional<std::size_t> preexisting_bytes;
    device_heap heap;
    std::vector<measured_line> measured;
    /// What was unexplained when a scope last opened or closed.
    std::optional<std::ptrdiff_t> settled_bytes;
  };

  /// Pools may return pages at any time, so a reading counts only if they did not. With growth
  /// stopped they soon run out of pages to return.
  [[gnu::cold]] std::optional<std::ptrdiff_t> unexplained() {
    constexpr useconds_t pause = 200;
    const std::lock_guard no_growth{pages_->growth};
    for (int tries = 0; tries < 5000; ++tries, usleep(pause)) {
      const std::size_t pages = pages_->bytes;
      const auto rest = unexplained_bytes(read(), pages);
      if (!rest || (pages_->releases == 0 && pages == pages_->bytes)) {
        return rest;
      }
    }
    return std::nullopt;
  }

  /// Empty until the first look has given what was there a line.
  std::optional<std::ptrdiff_t> measurable() { return has_looked() ? unexplained() : std::nullopt; }

  bool has_looked() {
    const std::lock_guard lock{lines_mutex_};
    return current_lines().looked;
  }

  [[gnu::cold]] static void add_to_line(context_lines& known, const std::string& name,
                                        std::ptrdiff_t bytes) {
    for (measured_line& line : known.measured) {
      if (line.name == name) {
        line.bytes += bytes;
        return;
      }
    }
    known.measured.push_back({name, bytes});
  }

  void settle_scopes() {
    const auto now = measurable();
    const std::lock_guard lock{lines_mutex_};
    context_lines& known = current_lines();
    if (now && known.settled_bytes && !open_scopes_.empty()) {
      add_to_line(known, *open_scopes_.back(), *now - *known.settled_bytes);
    } else {
      known.settled_bytes = now;
    }
  }

  /// Needs the lines' lock.
  [[gnu::cold]] context_lines& current_lines() {
    const unsigned long long id = context_ref{current_context()}.id();
    for (context_lines& known : by_context_) {
      if (known.context_id == id) {
        return known;
      }
    }
    by_context_.emplace_back().context_id = id;
    return by_context_.back();
  }

  int device_;
  page_count* pages_;
  const std::atomic<std::size_t>* limit_;
  own_row row_;
  /// The row less the pages when it was last seen, for the times when NVML fails.
  std::atomic<std::size_t> beside_pages_{0};
  std::recursive_mutex measuring_;
  std::list<const std::string*> open_scopes_;
  std::mutex lines_mutex_;
  std::list<context_lines> by_context_;
};

/// Watches how much the row moves beyond what the other lines explain. It holds the measuring lock
/// for life and may nest, so no byte is on two lines. Needs a current context on the device.
class measurement {
 public:
  [[gnu::cold]] explicit measurement(attribution& lines)
      : lines_{&lines}, turn_{lines.measuring_}, start_{lines.measurable()} {}

  /// Empty if the row cannot be read.
  [[nodiscard, gnu::cold]] std::optional<std::ptrdiff_t> change() const {
    const auto now = start_ ? lines_->measurable() : std::nullopt;
    return start_ && now ? std::optional{*now - *start_} : std::nullopt;
  }

  /// Adds to the report's line of that name.
  void add_to_line(const std::string& name, std::ptrdiff_t bytes) const {
    if (bytes != 0) {
      const std::lock_guard lock{lines_->lines_mutex_};
      attribution::add_to_line(lines_->current_lines(), name, bytes);
    }
  }

 private:
  attribution* lines_;
  std::lock_guard<std::recursive_mutex> turn_;
  std::optional<std::ptrdiff_t> start_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
