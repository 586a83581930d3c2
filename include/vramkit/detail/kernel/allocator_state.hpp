#pragma once

#include <vramkit/detail/buffer/buffer_home.hpp>
#include <vramkit/detail/kernel/heap_backing.hpp>
#include <vramkit/detail/kernel/poller.hpp>
#include <vramkit/detail/kernel/used_streams.hpp>

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

VRAMKIT_NAMESPACE_BEGIN
namespace detail::kernel {

/// A kernel allocator, as its owner and the ledger see it. The owner ends it with `close`, so that
/// a report in progress is never the one to wait for its kernels.
class allocator_state final : public account {
 public:
  static std::shared_ptr<allocator_state> open(const pool& host,
                                               const kernel_allocator_options& options) {
    if (options.patience < std::chrono::milliseconds{1} ||
        options.patience > std::chrono::hours{1}) {
      throw std::invalid_argument{"vramkit: a kernel allocator's patience of " +
                                  std::to_string(options.patience.count()) +
                                  " ms is not between 1 ms and an hour"};
    }
    if (!uses_virtual_memory(pool_backend::automatic, host.device())) {
      throw error{error_cause::unsupported,
                  "device " + std::to_string(host.device()) +
                      " has no virtual memory, which a kernel allocator needs: use "
                      "reserve_device_heap and CUDA's own malloc"};
    }
    const pool_scope scope{pool_access::state(host)->core()};
    auto state = std::make_shared<allocator_state>(host, options);
    try {
      state->backing_->write_empty_records(options);
    } catch (...) {
      if (state->backing_->has_records_in_doubt()) {
        state->close(state);
      }
      throw;
    }
    state->budget_.ledger().open_account(state);
    return state;
  }

  allocator_state(const pool& host, const kernel_allocator_options& options)
      : host_{pool_access::state(host)}, name_{options.name}, budget_{&host_->core().budget} {
    try {
      backing_.emplace(*host_, budget_);
    } catch (const lack_of_room& lack) {
      refuse(lack, 2 * host_->core().pages.smallest_page_bytes);
    }
    if (options.grows) {
      helper_.emplace([this] { return backing_->serve(); });
    }
  }

  [[nodiscard]] const std::string& name() const noexcept override { return name_; }

  /// Only the device knows which blocks are live, so all that is held counts as in use.
  [[nodiscard]] pool_stats stats() const override {
    pool_stats now;
    now.held_bytes = budget_.held_bytes();
    now.in_use_bytes = now.held_bytes;
    now.peak_held_bytes = std::max(budget_.peak_bytes(), now.held_bytes);
    now.limit_bytes = budget_.limit();
    return now;
  }

  /// Finding an empty page takes a wait.
  std::size_t shed(std::size_t /*bytes*/) override { return 0; }

  void declare_use(stream_ref stream) {
    const pool_scope scope{host_->core()};
    require_stream_of(host_->core().context, stream);
    streams_.add(stream);
  }

  heap_view view_for(stream_ref stream) {
    declare_use(stream);
    if (helper_) {
      helper_->alert();
    }
    return backing_->view();
  }

  void reserve(std::size_t bytes) {
    if (bytes > max_request_bytes) {
      throw std::length_error{"vramkit: size overflow: " + std::to_string(bytes) +
                              " bytes is more than any device has. Was a negative size converted?"};
    }
    const pool_scope scope{host_->core()};
    try {
      backing_->reserve(bytes);
    } catch (const lack_of_room& lack) {
      refuse(lack, bytes);
    }
  }

  std::size_t trim() {
    const pool_scope scope{host_->core()};
    check(streams_.synchronize(), waiting);
    return backing_->trim(budget_);
  }

  kernel_allocator_failures failures(stream_ref stream) {
    const pool_scope scope{host_->core()};
    if (!accepts_events(live_handle(stream))) {
      throw error{error_cause::capturing,
                  "reading a kernel allocator's failures waits for the stream, which would ruin a "
                  "graph capture"};
    }
    check(cuda().stream_synchronize(stream.get()), "waiting for a stream");
    return backing_->failures();
  }

  /// Where kernels may still be running, and in a forked child, the memory stays for good.
  void close(const std::shared_ptr<allocator_state>& self) noexcept {
    kept_for_good_ = self;
    const context_ref& context = host_->core().context;
    if (context.in_forked_child()) {
      return;
    }
    insist([&] {
      if (!context.is_alive()) {
        release();
        return;
      }
      const pool_scope scope{host_->core()};
      if (backing_->has_records_in_doubt()) {
        streams_.add_unknown();  // that of the copy
      }
      if (const CUresult waited = streams_.synchronize(); !is_kernel_fault(waited)) {
        check(waited, waiting);
      }
      release();
    });
    helper_.reset();
  }

 private:
  static constexpr const char* waiting = "waiting for the kernels that use a kernel allocator";

  void release() noexcept {
    helper_.reset();
    backing_.reset();
    kept_for_good_.reset();
  }

  [[noreturn]] void refuse(const lack_of_room& lack, std::size_t bytes) const {
    memory_shortage shortage;
    shortage.bound = lack.bound;
    shortage.requested_bytes = bytes;
    shortage.held_bytes = budget_.held_bytes();
    shortage.in_use_bytes = shortage.held_bytes;
    shortage.limit_bytes = lack.bound == memory_bound::process_limit
                               ? budget_.ledger().process_limit()
                               : budget_.limit();
    shortage.device_free_bytes = device_ledger::free_bytes();
    throw out_of_memory{
        shortage, "out of memory: \"" + name_ + "\" on device " +
                      std::to_string(budget_.ledger().device()) + " was asked for " +
                      format_bytes(bytes) + ", which would pass " + describe_bound(lack.bound) +
                      " by " + format_bytes(lack.missing_bytes) + ". It holds " +
                      format_bytes(shortage.held_bytes) + ". " + advice_for(shortage) + "."};
  }

  std::shared_ptr<pool_state> host_;
  std::string name_;
  page_budget budget_;
  used_streams streams_;
  std::optional<heap_backing> backing_;
  std::optional<poller> helper_;  // after the backing, which it uses
  std::shared_ptr<allocator_state> kept_for_good_;
};

}  // namespace detail::kernel
VRAMKIT_NAMESPACE_END
