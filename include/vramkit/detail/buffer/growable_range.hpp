#pragma once

#include <vramkit/detail/buffer/growable_account.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Owns a live growable buffer's pages, and decides when they come and go. Its buffer guards it,
/// and ends it with `close`.
class growable_range {
 public:
  /// Takes addresses only. Where they are short it makes do with `least_bytes`.
  growable_range(pool_core& host, std::size_t least_bytes, std::size_t most_bytes)
      : account_{growable_account::of(host)} {
    page_budget& budget = account_->budget();
    const std::size_t most = std::min(most_bytes, budget.most_bytes());
    const page_source source =
        page_source_for(pool_backend::virtual_memory, budget.ledger().device());
    if (tag_ != nullptr) {
      account_->tagged().open(*tag_);
    }
    try {
      pages_ = std::make_shared<growable_pages>(host.context(), budget, source.unit,
                                                std::min(least_bytes, most), most);
    } catch (const lack_of_room& lack) {
      account_->refuse_growth(least_bytes, lack.bound);
    }
  }

  [[nodiscard]] growable_pages& pages() const noexcept { return *pages_; }

  /// All or nothing.
  void resize(std::size_t bytes, stream_ref stream) {
    const slow_scope scope{account_->host().context()};
    pages_->uses().declare_graph(stream.get());
    if (bytes > pages_->bytes()) {
      grow(bytes, accepts_events(stream.get()));
    } else if (bytes <= size_.bytes && pages_->bytes_under(bytes) < pages_->bytes()) {
      if (pages_->finish(stream)) {
        pages_->shrink_to(bytes);
      }
    } else if (bytes < size_.bytes) {
      // Or their work could meet the elements that later grow here.
      pages_->uses().wait_for_open_streams();
    }
    count(bytes);
  }

  /// Gives the pages back now if a wait for streams is enough, and else once the graphs are gone.
  static void close(const std::shared_ptr<growable_range>& self, stream_ref stream) noexcept {
    self->kept_for_good_ = self;
    if (self->account_->host().context().in_forked_child()) {
      return;
    }
    self->count(0);
    if (self->pages_->bytes() == 0 || self->pages_->close(stream) ||
        insist([&] { self->account_->retire(self->pages_); })) {
      self->kept_for_good_.reset();
    }
  }

 private:
  void grow(std::size_t bytes, bool may_wait) {
    device_ledger& ledger = account_->budget().ledger();
    with_callback(account_->host().callback(), [&] {
      try {
        shed_excess(ledger);
        room_taker{&account_->host(), may_wait}.take_room(ledger, [&] { pages_->grow_to(bytes); });
      } catch (const lack_of_room& lack) {
        account_->refuse_growth(bytes - size_.bytes, lack.bound);
      }
    });
  }

  void count(std::size_t bytes) noexcept {
    const growable_account::size before = std::exchange(size_, {bytes, pages_->bytes_under(bytes)});
    account_->count_resize(before, size_);
    if (tag_ != nullptr) {
      account_->tagged().remove(tag_->id, before.bytes);
      account_->tagged().add(tag_->id, bytes);
    }
  }

  std::shared_ptr<growable_account> account_;  // before the pages, which it counts
  const tag_name* tag_ = process_wide<tag_names>().current();
  growable_account::pages_handle pages_;
  growable_account::size size_;
  std::shared_ptr<growable_range> kept_for_good_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
