#pragma once

#include <vramkit/detail/kernel/records_copy.hpp>
#include <vramkit/detail/report/ledgers.hpp>
#include <vramkit/kernel_allocator.cuh>
#include <vramkit/stream.hpp>

#include <cstddef>
#include <cstring>
#include <vector>

namespace vramkit_test {

/// Plays a running kernel where none can run: host threads call the device's own logic, on a copy
/// of the heap's records, against the real mailbox and helper thread. The destructor ends the
/// "kernel" and writes the records back.
class kernel_actor {
 public:
  using heap_view = vramkit::detail::kernel::heap_view;

  /// The heap may grow up to `most_bytes`.
  explicit kernel_actor(const vramkit::kernel_allocator& allocator,
                        std::size_t most_bytes = std::size_t{3} << 30U)
      : heap_{vramkit::detail::kernel::ref_access::view(allocator.ref(stream_))},
        home_{reinterpret_cast<CUdeviceptr>(heap_.records)},
        lines_(bytes_for(most_bytes / vramkit::detail::kernel::chunk_bytes) / sizeof(line)) {
    std::memset(lines_.data(), 0xA5, lines_.size() * sizeof(line));  // a new page holds anything
    heap_.records = reinterpret_cast<vramkit::detail::kernel::heap_records*>(lines_.data());
    copy(host_address(), home_, bytes_for(0));
    copy(host_address(), home_, bytes_for(heap_.records->growth.end_chunk));
  }
  kernel_actor(const kernel_actor&) = delete;
  kernel_actor& operator=(const kernel_actor&) = delete;
  ~kernel_actor() { copy(home_, host_address(), bytes_for(heap_.records->growth.end_chunk)); }

  [[nodiscard]] const heap_view& heap() const { return heap_; }

  [[nodiscard]] void* allocate(std::size_t bytes) const {
    return vramkit::detail::kernel::allocate_block(heap_, bytes);
  }
  void deallocate(const void* block) const { vramkit::detail::kernel::free_block(heap_, block); }

  /// Serves `lanes` threads of one warp together, as their leader would. Fewer on failure.
  [[nodiscard]] std::vector<void*> allocate_group(unsigned bytes, unsigned lanes) const {
    namespace kernel = vramkit::detail::kernel;
    const unsigned size_class = kernel::class_of(bytes);
    kernel::group_request request{heap_, size_class};
    std::vector<void*> blocks;
    for (kernel::batch found; blocks.size() < lanes && found.cause == kernel::failure::none;) {
      found = request.next(lanes - static_cast<unsigned>(blocks.size()));
      for (unsigned rank = 0; rank < found.count; ++rank) {
        blocks.push_back(reinterpret_cast<void*>(heap_.base + found.offset_of(rank, size_class)));
      }
    }
    request.finish();
    return blocks;
  }

 private:
  using line = vramkit::detail::kernel::raw_line;

  static std::size_t bytes_for(std::size_t end_chunk) {
    return vramkit::detail::kernel::records_bytes(static_cast<unsigned>(end_chunk));
  }
  CUdeviceptr host_address() { return reinterpret_cast<CUdeviceptr>(lines_.data()); }

  void copy(CUdeviceptr to, CUdeviceptr from, std::size_t bytes) const {
    vramkit::detail::check(vramkit::detail::cuda().copy_async(to, from, bytes, stream_.get()),
                           "copying the records");
    stream_.synchronize();
  }

  vramkit::detail::context_scope context_{vramkit::detail::ledger_of({}).context()};
  vramkit::stream stream_;
  heap_view heap_;
  CUdeviceptr home_;
  std::vector<line> lines_;
};

}  // namespace vramkit_test
