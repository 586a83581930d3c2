#pragma once

#include <vramkit/detail/driver/check.hpp>
#include <vramkit/detail/insist.hpp>
#include <vramkit/detail/kernel/cursor.hpp>
#include <vramkit/detail/kernel/host_line.hpp>
#include <vramkit/stream.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <type_traits>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail::kernel {

/// Storage for records. It has no padding, which initialisation and copies may skip.
struct alignas(heap_records) raw_line {
  std::array<std::byte, alignof(heap_records)> bytes;
};
static_assert(std::has_unique_object_representations_v<raw_line>);

/// A heap's records in host memory, to read or change while no kernel uses them. This way the
/// library needs no kernel of its own. Owns the copy and a stream, for one thread. Needs the
/// context to be current.
class records_copy {
 public:
  /// All zero, which is a heap with nothing adopted. Sets `in_doubt` if a copy is queued and cannot
  /// be seen to its end.
  records_copy(int device, CUdeviceptr home, unsigned end_chunk, std::atomic<bool>& in_doubt)
      : lines_(records_bytes(end_chunk) / sizeof(raw_line)),
        stream_{device, stream_kind::non_blocking},
        home_{home},
        in_doubt_{&in_doubt} {}

  [[nodiscard]] heap_records& all() noexcept {
    return *reinterpret_cast<heap_records*>(lines_.data());
  }

  void download() { copy(host_address(), home_); }
  void upload() { copy(home_, host_address()); }

  /// Takes those of the pages that have no live block out of the heap, and returns them.
  std::vector<chunk_run> remove_empty(const std::vector<chunk_run>& pages, mailbox& mail) {
    host_line{all(), mail}.adopt_grants();
    drain_cursors(all());
    // A cursor would look for its next run where its last one was.
    std::fill(std::begin(all().cursors), std::end(all().cursors), 0);
    std::fill(std::begin(all().used_cursors), std::end(all().used_cursors), 0);
    growth_record& growth = all().growth;
    std::vector<chunk_run> empty;
    unsigned end = 0;
    for (const chunk_run run : pages) {
      if (free_chunks{all()}.take(run)) {
        empty.push_back(run);
        growth.backed_chunks -= run.count;
      } else {
        end = run.first + run.count;
      }
    }
    while (all().region_count > divide_up(end, region_chunks)) {
      const auto last = static_cast<unsigned>(--all().region_count);
      for (unsigned set = 0; set < set_count; ++set) {
        chunk_set{all(), set}.forget(last);
      }
    }
    growth.end_chunk = end;
    growth.adopted_grants = 0;
    lines_.resize(records_bytes(end) / sizeof(raw_line));
    return empty;
  }

 private:
  [[nodiscard]] CUdeviceptr host_address() { return reinterpret_cast<CUdeviceptr>(lines_.data()); }

  void copy(CUdeviceptr to, CUdeviceptr from) const {
    check(cuda().copy_async(to, from, lines_.size() * sizeof(raw_line), stream_.get()),
          "copying a kernel allocator's records");
    // The copy cannot be taken back, and would outlive `lines_`.
    if (!insist([&] { stream_.synchronize(); })) {
      *in_doubt_ = true;
      stream_.synchronize();  // for the error
    }
  }

  std::vector<raw_line> lines_;
  stream stream_;
  CUdeviceptr home_;
  std::atomic<bool>* in_doubt_;
};

}  // namespace detail::kernel
VRAMKIT_NAMESPACE_END
