#pragma once

#include <vramkit/detail/ledger/tags.hpp>
#include <vramkit/detail/placement/extent.hpp>
#include <vramkit/detail/pool/allocation_log.hpp>

#include <new>
#include <string_view>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Tells a pool's tags and its log of each allocation and free.
class observers {
 public:
  explicit observers(allocation_log* log) : log_{log} {}

  [[nodiscard]] const tag_counts& tags() const noexcept { return tags_; }
  [[nodiscard]] std::string_view tag_of(const extent& block) const noexcept {
    return names_->text_of(block.tag);
  }

  [[nodiscard]] bool watch_allocation() const noexcept {
    return log_ != nullptr || names_->current() != nullptr;
  }
  [[nodiscard]] bool watch_free(const extent& block) const noexcept {
    return log_ != nullptr || block.tag != 0;
  }

  /// `allocate` takes the block's tag.
  template <class Allocate>
  [[gnu::noinline]] CUdeviceptr allocation(CUstream stream, std::size_t bytes,
                                           const Allocate& allocate) {
    const tag_name* tag = names_->current();
    if (tag != nullptr) {
      tags_.open(*tag);
    }
    const auto note = [&](const char* action, CUdeviceptr address) {
      if (log_ != nullptr) {
        log_->write(action, address, bytes, stream,
                    tag != nullptr ? tag->text : std::string_view{});
      }
    };
    try {
      const CUdeviceptr address = allocate(tag != nullptr ? tag->id : 0);
      if (tag != nullptr) {
        tags_.add(tag->id, bytes);
      }
      note("allocate", address);
      return address;
    } catch (const std::bad_alloc&) {
      note("allocate failure", 0);
      throw;
    }
  }

  /// Call it under the arena's lock, so that the row comes before that of the address's next use.
  [[gnu::noinline]] void free(CUstream stream, const extent& block) noexcept {
    if (block.tag != 0) {
      tags_.remove(block.tag, block.requested_bytes);
    }
    if (log_ != nullptr) {
      log_->write("free", block.address, block.requested_bytes, stream, tag_of(block));
    }
  }

 private:
  allocation_log* log_;
  const tag_names* names_ = &process_wide<tag_names>();
  tag_counts tags_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
