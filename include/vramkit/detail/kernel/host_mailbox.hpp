#pragma once

#include <vramkit/detail/bytes.hpp>
#include <vramkit/detail/driver/context.hpp>
#include <vramkit/detail/kernel/heap_records.hpp>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <new>

VRAMKIT_NAMESPACE_BEGIN
namespace detail::kernel {

/// The host's end of the mailbox. It owns the memory, which is only registered with the driver, so
/// that it can still be polled after a device reset or while the process exits. `heap_backing`'s
/// lock guards all but `has_request`.
class host_mailbox : immovable {
 public:
  /// Needs the context to be current, as does the destructor.
  explicit host_mailbox(std::size_t most_grants) {
    constexpr std::size_t largest_host_page = 64_KiB;
    const std::size_t bytes =
        round_up(sizeof(mailbox) + most_grants * sizeof(word), largest_host_page);
    void* memory = std::aligned_alloc(largest_host_page, bytes);
    if (memory == nullptr) {
      throw std::bad_alloc{};
    }
    mail_.reset(::new (memory) mailbox{});
    check(api_->host_register(memory, bytes, CU_MEMHOSTREGISTER_DEVICEMAP),
          "pinning a kernel allocator's mailbox");
    if (const CUresult result = api_->host_device_address(&device_address_, memory, 0)) {
      unregister();
      throw_driver_error(result, "mapping a kernel allocator's mailbox");
    }
  }
  ~host_mailbox() { unregister(); }

  [[nodiscard]] mailbox& contents() const noexcept { return *mail_; }
  [[nodiscard]] CUdeviceptr device_address() const noexcept { return device_address_; }

  [[nodiscard]] bool has_request() const { return receive(mail_->asked) != load(mail_->answered); }

  /// Then the request was made in ignorance, and the device should look again.
  [[nodiscard]] bool has_unseen_grants() const {
    return receive(mail_->seen_grants) != load(mail_->grant_count);
  }

  void grant(chunk_run run) const {
    const word count = load(mail_->grant_count);
    store(grant_at(*mail_, count), pack_grant(run));
    send(mail_->grant_count, count + 1);
  }

  void answer(failure refusal) const {
    store(mail_->refusal, static_cast<word>(refusal));
    send(mail_->answered, receive(mail_->asked));
  }

  /// Only while no kernel runs, and with every grant adopted.
  void start_over() const {
    store(mail_->grant_count, 0);
    answer(failure::none);
  }

 private:
  /// Memory that the driver still has pinned is kept, in a chain, since nothing could pin it again.
  void unregister() noexcept {
    if (context_.is_alive() &&
        !insist_on_call([this] { return api_->host_unregister(mail_.get()); })) {
      static std::atomic<void*> kept{nullptr};
      void* memory = mail_.release();
      *static_cast<void**>(memory) = kept.exchange(memory);
    }
  }

  const cuda_api* api_ = &cuda();
  context_ref context_{current_context()};
  std::unique_ptr<mailbox, void (*)(void*)> mail_{nullptr, std::free};
  CUdeviceptr device_address_ = 0;
};

}  // namespace detail::kernel
VRAMKIT_NAMESPACE_END
