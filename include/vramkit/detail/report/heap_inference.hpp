#pragma once

// CUDA tells whether a kernel has taken its heap only by refusing a new size, and asking so could
// undo the user's own setting. So the report looks for the heap in the row.

#include <vramkit/detail/ledger/queried_lines.hpp>
#include <vramkit/detail/text.hpp>
#include <vramkit/types/memory_report.hpp>

#include <algorithm>
#include <cstddef>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Serves one report, on one thread. Needs a current context on the report's device.
class heap_inference {
 public:
  /// Moves the heap and its support out of the lines that hold them, or adds a note.
  [[gnu::cold]] static void apply_to(memory_report& report) {
    heap_inference heap;
    if (report.heap_bytes != 0 ||
        cuda().context_get_limit(&heap.size_, CU_LIMIT_MALLOC_HEAP_SIZE) != CUDA_SUCCESS ||
        multiply_stacks(report.device, heap.support_) != CUDA_SUCCESS ||
        multiply_stacks(report.device, heap.context_) != CUDA_SUCCESS) {
      return;
    }
    if (!report.unattributed_bytes) {
      report.notes.push_back(
          concat({"without the row, there is no telling whether a kernel has taken CUDA's heap of ",
                  format_bytes(heap.size_)}));
    } else if (!heap.find_in(report) && heap.is_set()) {
      const bool may_be_measured =
          std::any_of(report.measured.begin(), report.measured.end(),
                      [&](const measured_line& line) { return line.bytes >= heap.charged(); });
      report.notes.push_back(
          concat({"CUDA's heap is set to ", format_bytes(heap.size_),
                  may_be_measured ? ", which may be part of a measured line"
                                  : ", and the row does not show that a kernel has taken it"}));
    }
  }

 private:
  [[nodiscard]] bool is_set() const { return size_ != 8_MiB; }
  [[nodiscard]] std::ptrdiff_t charged() const {
    return static_cast<std::ptrdiff_t>(as_charged(size_));
  }
  [[nodiscard]] std::ptrdiff_t support() const { return static_cast<std::ptrdiff_t>(support_); }
  [[nodiscard]] std::ptrdiff_t whole() const { return charged() + support(); }

  static bool is_at_least(std::ptrdiff_t line, std::ptrdiff_t bytes) {
    return line >= bytes - std::ptrdiff_t{2_MiB};
  }
  static bool is_about(std::ptrdiff_t line, std::ptrdiff_t bytes) {
    return is_at_least(line, bytes) && line <= bytes + std::ptrdiff_t{8_MiB};
  }

  /// Who sets the size means to use it, whereas most programs never take the default heap. A kernel
  /// with `assert` may have paid for two thirds of the support, on a line of any size.
  [[nodiscard]] bool is_likely(std::ptrdiff_t line, std::ptrdiff_t all_lines) const {
    if (!is_set()) {
      return is_about(line, whole()) || is_about(all_lines, whole());
    }
    return is_at_least(all_lines, whole()) ||
           (line >= charged() + (support() / 3) && !is_about(line, support()));
  }

  bool find_in(memory_report& report) const {
    const std::size_t earlier = report.preexisting_bytes.value_or(0);
    const std::size_t context = std::min(earlier, report.context_bytes ? 0 : context_);
    auto beside_context = static_cast<std::ptrdiff_t>(earlier - context);
    std::vector<std::ptrdiff_t*> lines{&*report.unattributed_bytes, &beside_context};
    // A line that has a name says more than a guess could, unless the sizes agree.
    for (measured_line& line : report.measured) {
      if (is_set() && (is_about(line.bytes, whole()) || is_about(line.bytes, support()))) {
        lines.push_back(&line.bytes);
      }
    }
    const std::ptrdiff_t moved = move_out_of(lines);
    if (moved == 0) {
      return false;
    }
    if (report.preexisting_bytes) {
      report.preexisting_bytes = context + static_cast<std::size_t>(beside_context);
    }
    report.heap_bytes = as_charged(size_);
    report.heap_is_inferred = true;
    report.measured.push_back({heap_support_line, moved - charged()});
    return true;
  }

  /// A launch takes the heap in one step, so one line has all of it. The support comes as code is
  /// loaded, and may be in others. Returns how much was moved.
  std::ptrdiff_t move_out_of(std::vector<std::ptrdiff_t*>& lines) const {
    std::ptrdiff_t sum = 0;
    for (const std::ptrdiff_t* line : lines) {
      sum += std::max(*line, std::ptrdiff_t{0});
    }
    const auto first_with = [&](std::ptrdiff_t bytes) {
      return std::find_if(lines.begin(), lines.end(), [&](auto* line) { return *line >= bytes; });
    };
    const auto home = first_with(first_with(whole()) != lines.end() ? whole() : charged());
    if (home == lines.end() || !is_likely(**home, sum)) {
      return 0;
    }
    std::iter_swap(lines.begin(), home);
    std::ptrdiff_t moved = 0;
    for (std::ptrdiff_t* line : lines) {
      const std::ptrdiff_t part = std::clamp(*line, std::ptrdiff_t{0}, whole() - moved);
      *line -= part;
      moved += part;
    }
    return moved;
  }

  std::size_t size_ = 0;
  // These start as the bytes for each resident thread.
  std::size_t support_ = heap_support_bytes_per_thread;
  std::size_t context_ = 980;  // as on an H200 with driver 580
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
