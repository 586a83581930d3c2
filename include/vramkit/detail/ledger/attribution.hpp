#pragma once

#include <vramkit/detail/ledger/own_row.hpp>
#include <vramkit/detail/ledger/page_count.hpp>
#include <vramkit/detail/ledger/queried_lines.hpp>
#include <vramkit/types/device_heap.hpp>
#include <vramkit/types/memory_report.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// The sum of the lines that are known, with `page_bytes` for the pools.
inline std::ptrdiff_t explained_bytes(const memory_report& lines, std::size_t page_bytes) {
  auto sum = static_cast<std::ptrdiff_t>(
      page_bytes + lines.heap_bytes + lines.stack_bytes.value_or(0) +
      lines.async_pool_bytes.value_or(0) + lines.graph_bytes.value_or(0) +
      lines.context_bytes.value_or(0) + lines.preexisting_bytes.value_or(0));
  for (const measured_line& line : lines.measured) {
    sum += line.bytes;
  }
  return sum;
}

/// The row less every line. Empty if a term is unknown.
inline std::optional<std::ptrdiff_t> unexplained_bytes(const memory_report& lines,
                                                       std::size_t page_bytes) {
  if (!lines.process_bytes || !lines.stack_bytes || !lines.async_pool_bytes || !lines.graph_bytes) {
    return std::nullopt;
  }
  return static_cast<std::ptrdiff_t>(*lines.process_bytes) - explained_bytes(lines, page_bytes);
}

/// What counts against the process's limit: the row, or else all that the library knows of.
inline std::size_t limited_bytes(const memory_report& lines, std::size_t page_bytes) {
  const auto known = std::max<std::ptrdiff_t>(explained_bytes(lines, page_bytes), 0);
  return lines.process_bytes.value_or(std::max(static_cast<std::size_t>(known), page_bytes));
}

/// What is known about the process's row on one device, beyond the pools' pages. All but `row` need
/// a current context on that device. Locks nest as: measurement, growth, the row's, the books'.
class attribution {
 public:
  attribution(int device, page_count& pages) : device_{device}, pages_{&pages}, row_{device} {}

  own_row& row() noexcept { return row_; }

  /// The first time in a context, finds the row and books what it holds. A caller that has just
  /// created the context passes the processes as they were listed before.
  void look(const std::optional<process_rows>& before_creation = {}) {
    if (with_book([](const book& known) { return known.looked; })) {
      return;
    }
    const relaxed_capture_scope relaxed;
    const auto identity = row_.identify(before_creation.has_value(), pages_->growth);
    if (!identity) {
      return;
    }
    const auto rest = unexplained();
    if (!rest) {
      return;
    }
    const auto found = static_cast<std::size_t>(std::max<std::ptrdiff_t>(*rest, 0));
    with_book([&](book& known) {
      if (std::exchange(known.looked, true)) {
        return;
      }
      if (!before_creation) {
        known.preexisting_bytes = found;
        return;
      }
      // Pages outlive a device reset, and have their own lines.
      const std::size_t row_before = bytes_of_pid(*before_creation, identity->pid).value_or(0);
      const std::size_t earlier = std::min(found, subtract_or_zero(row_before, pages_->bytes));
      known.context_bytes = found - earlier;
      if (earlier != 0) {
        known.preexisting_bytes = earlier;
      }
    });
  }

  /// Every line but the pools, `unattributed_bytes` and the card. Waits for no kernel.
  memory_report read() {
    memory_report lines;
    lines.device = device_;
    const relaxed_capture_scope relaxed;
    fill_queried_lines(lines);
    with_book([&](const book& known) {
      lines.heap_bytes = known.heap ? as_charged(known.heap->granted_bytes) : 0;
      lines.context_bytes = known.context_bytes;
      lines.preexisting_bytes = known.preexisting_bytes;
      lines.measured = known.measured;
    });
    const std::size_t pages_before = pages_->bytes;
    figure<std::size_t> row = row_.bytes();
    if (row.value &&
        *row.value <= std::min(pages_before, pages_->bytes.load()) + lines.heap_bytes) {
      row = figure<std::size_t>::absent("NVML's figure, " + format_bytes(*row.value) +
                                        ", is no more than the library alone holds");
    }
    lines.process_bytes = row.value;
    if (!row.value) {
      lines.notes.push_back(std::move(row.reason));
    }
    return lines;
  }

  /// The heap that the library reserved in the current context.
  std::optional<device_heap> heap() {
    return with_book([](const book& known) { return known.heap; });
  }
  void set_heap(const device_heap& heap) {
    with_book([&](book& known) { known.heap = heap; });
  }

 private:
  friend class measurement;

  /// Kept by the context's id, so that a device reset opens a new one.
  struct book {
    bool looked = false;
    std::optional<std::size_t> context_bytes;
    std::optional<std::size_t> preexisting_bytes;
    std::optional<device_heap> heap;
    std::vector<measured_line> measured;
  };

  /// Pools may return pages at any time, so a reading counts only if they did not.
  std::optional<std::ptrdiff_t> unexplained() {
    const std::lock_guard no_growth{pages_->growth};
    for (int tries = 0; tries < 8; ++tries) {
      const std::size_t pages = pages_->bytes;
      const auto rest = unexplained_bytes(read(), pages);
      if (pages == pages_->bytes) {
        return rest;
      }
    }
    return std::nullopt;
  }

  template <class Use>
  std::invoke_result_t<Use, book&> with_book(Use use) {
    unsigned long long id = 0;
    check(cuda().context_id(current_context(), &id), "reading the context's id");
    const std::lock_guard lock{books_mutex_};
    return use(books_[id]);
  }

  int device_;
  page_count* pages_;
  own_row row_;
  std::recursive_mutex measuring_;
  std::mutex books_mutex_;
  std::map<unsigned long long, book> books_;
};

/// Watches how much the row moves beyond what the other lines explain. Measurements on one device
/// take turns and may nest, so no byte is booked twice. Needs a current context on the device.
class measurement {
 public:
  explicit measurement(attribution& books)
      : books_{&books}, turn_{books.measuring_}, start_{unexplained()} {}

  /// Empty if the row cannot be read.
  [[nodiscard]] std::optional<std::ptrdiff_t> change() const {
    const auto now = start_ ? unexplained() : std::nullopt;
    return start_ && now ? std::optional{*now - *start_} : std::nullopt;
  }

  /// Adds to the report's line of that name.
  void book(const std::string& name, std::ptrdiff_t bytes) const {
    if (bytes == 0) {
      return;
    }
    books_->with_book([&](attribution::book& known) {
      auto& lines = known.measured;
      const auto line = std::find_if(lines.begin(), lines.end(),
                                     [&](const measured_line& each) { return each.name == name; });
      (line == lines.end() ? lines.emplace_back(measured_line{name, 0}) : *line).bytes += bytes;
    });
  }

 private:
  [[nodiscard]] std::optional<std::ptrdiff_t> unexplained() const {
    if (!books_->with_book([](const attribution::book& known) { return known.looked; })) {
      return std::nullopt;
    }
    return books_->unexplained();
  }

  attribution* books_;
  std::lock_guard<std::recursive_mutex> turn_;
  std::optional<std::ptrdiff_t> start_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
