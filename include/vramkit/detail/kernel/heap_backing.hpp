#pragma once

#include <vramkit/detail/kernel/heap_pages.hpp>
#include <vramkit/detail/kernel/host_mailbox.hpp>
#include <vramkit/detail/kernel/records_copy.hpp>
#include <vramkit/detail/pool/pool_core.hpp>
#include <vramkit/types/kernel_allocator_failures.hpp>
#include <vramkit/types/kernel_allocator_options.hpp>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <string>

VRAMKIT_NAMESPACE_BEGIN
namespace detail::kernel {

/// The host's side of a heap: gives it pages when a kernel or the program asks, and takes empty
/// ones back. Owns the pages and the mailbox, under its lock. All but `serve` need a `slow_scope`.
class heap_backing {
 public:
  heap_backing(const pool_core& host, page_budget& budget)
      : host_{&host},
        ledger_{&budget.ledger()},
        unit_{page_source_for(pool_backend::virtual_memory, ledger_->device()).unit},
        pages_{budget, unit_},
        // Grants are forgotten only by a trim, and none is less than a page of the range.
        mail_{2 * budget.most_bytes() / unit_ + 2} {
    reserve(unit_);
  }

  /// Comes first. Apart from the constructor, whose failure would unmap pages under the copy.
  void write_empty_records(const kernel_allocator_options& options) {
    records_copy fresh{ledger_->device(), pages_.records(), 0, records_in_doubt_};
    fresh.all().patience_ns = static_cast<word>(std::chrono::nanoseconds{options.patience}.count());
    fresh.all().grows = options.grows ? 1 : 0;
    fresh.upload();
  }

  [[nodiscard]] bool has_records_in_doubt() const noexcept { return records_in_doubt_; }

  [[nodiscard]] heap_view view() const {
    require_sound_records();
    return {reinterpret_cast<heap_records*>(pages_.records()),
            reinterpret_cast<mailbox*>(mail_.device_address()), pages_.base()};
  }

  /// Throws `lack_of_room`.
  void reserve(std::size_t bytes) {
    const std::lock_guard lock{mutex_};
    if (const std::size_t missing = subtract_or_zero(bytes, pages_.block_bytes())) {
      extend_or_shed({missing, missing});
    }
  }

  /// Answers the device's request, and says whether there was one.
  bool serve() noexcept {
    if (!mail_.has_request()) {
      return false;
    }
    const std::lock_guard lock{mutex_};
    if (mail_.has_request()) {
      mail_.answer(mail_.has_unseen_grants() ? failure::none : try_to_grow());
    }
    return true;
  }

  /// No kernel may be using the heap.
  std::size_t trim(const page_budget& budget) {
    require_sound_records();
    const std::lock_guard lock{mutex_};
    records_copy copy{ledger_->device(), pages_.records(), pages_.end_chunk(), records_in_doubt_};
    copy.download();
    const std::vector<chunk_run> empty = copy.remove_empty(pages_.runs(), mail_.contents());
    copy.upload();
    mail_.start_over();
    const std::size_t before = budget.held_bytes();
    pages_.shrink(empty);
    return before - budget.held_bytes();
  }

  [[nodiscard]] kernel_allocator_failures failures() const {
    require_sound_records();
    records_copy copy{ledger_->device(), pages_.records(), 0, records_in_doubt_};
    copy.download();
    const auto count = [&](failure cause) {
      return copy.all().failures[static_cast<unsigned>(cause)];
    };
    const std::lock_guard lock{mutex_};
    return {count(failure::too_large),
            count(failure::pool_limit),
            count(failure::process_limit),
            count(failure::device_memory),
            count(failure::growth_is_off),
            count(failure::timed_out),
            count(failure::driver_error),
            driver_message_,
            count(failure::bad_free),
            0,
            {}};
  }

 private:
  void require_sound_records() const {
    if (records_in_doubt_) {
      throw error{
          error_cause::driver_call,
          "the driver failed while this kernel allocator's records were being copied, so "
          "they are in doubt. Its live blocks are intact: copy them out, and make a new one"};
    }
  }

  failure try_to_grow() noexcept {
    try {
      const slow_scope scope{host_->context()};
      grow();
      return failure::none;
    } catch (const lack_of_room& lack) {
      if (lack.bound == memory_bound::pool_limit) {
        return failure::pool_limit;
      }
      return lack.bound == memory_bound::process_limit ? failure::process_limit
                                                       : failure::device_memory;
    } catch (const std::exception& fault) {
      driver_message_ = fault.what();
      return failure::driver_error;
    }
  }

  /// Gives what all the waiting threads need in one step, and a sixteenth of the heap ahead, up
  /// to 32 MiB.
  void grow() {
    const mailbox& request = mail_.contents();
    const std::size_t run = receive(request.run_chunks) * chunk_bytes;
    const std::size_t free_end = receive(request.tail_chunks) * chunk_bytes;
    const std::size_t wanted =
        std::max<std::size_t>(run, receive(request.wanted_chunks) * chunk_bytes);
    const std::size_t most =
        wanted + std::max(unit_, std::min((pages_.block_bytes() + wanted - free_end) / 16, 32_MiB));
    if (run > 0) {
      try {
        extend_or_shed({wanted, most, free_end});
        return;
      } catch (const lack_of_room& lack) {  // some can still be served, from all that is idle
        room_taker::shed_for(*ledger_, host_, lack);
      }
    }
    mail_.grant(pages_.extend({std::max<std::size_t>(run, chunk_bytes), most, free_end}));
  }

  /// Never waits, since a kernel may be waiting for the answer.
  void extend_or_shed(const growth_wish& wish) {
    room_taker{host_, false}.take_room(*ledger_, [&] { mail_.grant(pages_.extend(wish)); });
  }

  const pool_core* host_;
  device_ledger* ledger_;
  std::size_t unit_;
  mutable std::mutex mutex_;
  heap_pages pages_;
  host_mailbox mail_;
  std::string driver_message_;
  mutable std::atomic<bool> records_in_doubt_{false};
};

}  // namespace detail::kernel
VRAMKIT_NAMESPACE_END
