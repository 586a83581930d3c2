#pragma once

#include <vramkit/detail/bytes.hpp>
#include <vramkit/detail/driver/context.hpp>
#include <vramkit/detail/driver/nvml_device.hpp>

#include <unistd.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

// A process id proves nothing: in a container NVML may list us under another number, and a stranger
// under ours. So the process takes and returns a few pages in a random order, and its row is the
// one that follows every move.

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// False also where the driver is too old to know the attribute.
inline bool device_flag(int device, CUdevice_attribute attribute) {
  int value = 0;
  return cuda().device_attribute(&value, attribute, device) == CUDA_SUCCESS && value != 0;
}

/// Owns memory that is only there to be seen in the row, under `own_row`'s lock. Needs a current
/// context on the device.
class probe_pages : immovable {
 public:
  static constexpr std::size_t page_bytes = 2_MiB;
  static constexpr std::size_t most_pages = 3;

  probe_pages(int device, bool virtual_memory) : virtual_memory_{virtual_memory} {
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  }
  ~probe_pages() { resize(0); }

  [[nodiscard]] std::size_t count() const noexcept { return count_; }

  CUresult resize(std::size_t count) noexcept {
    while (count_ > count) {
      const unsigned long long page = pages_[--count_];
      virtual_memory_ ? api_->page_release(page) : api_->segment_free(page);
    }
    for (; count_ < count; ++count_) {
      const CUresult result = virtual_memory_
                                  ? api_->page_create(&pages_[count_], page_bytes, &properties_, 0)
                                  : api_->segment_allocate(&pages_[count_], page_bytes);
      if (result != CUDA_SUCCESS) {
        return result;
      }
    }
    return CUDA_SUCCESS;
  }

 private:
  const cuda_api* api_ = &cuda();
  bool virtual_memory_;
  CUmemAllocationProp properties_{};
  std::array<unsigned long long, most_pages> pages_{};
  std::size_t count_ = 0;
};

/// Counts, for each row of one list, how many of our latest moves it has followed.
class row_followers {
 public:
  /// Each move is one of three, so a stranger follows this many once in 43 million tries.
  static constexpr unsigned moves_for_proof = 16;

  explicit row_followers(process_rows rows) : last_{std::move(rows)}, streaks_(last_.size()) {}

  [[gnu::cold]] void observe(process_rows rows, std::size_t held_before, std::size_t held_now) {
    std::vector<std::size_t> streaks(rows.size());
    for (std::size_t now = 0; now < rows.size(); ++now) {
      const unsigned pid = rows[now].pid;
      const auto before = bytes_of_pid(last_, pid);
      const bool follows = before && bytes_of_pid(rows, pid) == *before + held_now - held_before;
      for (std::size_t then = 0; follows && then < last_.size(); ++then) {
        streaks[now] += last_[then].pid == pid ? streaks_[then] + 1 : 0;
      }
    }
    streaks_.swap(streaks);
    last_.swap(rows);
  }

  /// Empty while no row has followed for long enough, or several have.
  [[nodiscard]] std::optional<unsigned> proven_pid() const {
    std::optional<unsigned> proven;
    for (std::size_t row = 0; row < last_.size(); ++row) {
      if (streaks_[row] >= moves_for_proof) {
        if (proven) {
          return std::nullopt;
        }
        proven = last_[row].pid;
      }
    }
    return proven;
  }

 private:
  process_rows last_;
  std::vector<std::size_t> streaks_;  // the moves that each of those rows has followed
};

/// Where this process's row is, or why that is not known.
struct row_identity {
  process_list list = process_list::compute;
  unsigned pid = 0;
  std::string reason;

  static row_identity absent(std::string why) { return {{}, 0, std::move(why)}; }
  [[nodiscard]] bool is_known() const noexcept { return pid != 0; }
};

/// Needs a current context on the device.
[[gnu::cold]] inline row_identity probe_for_row(const nvml_device& card, int device,
                                                probe_pages& pages) {
  constexpr auto mps_enabled = static_cast<CUdevice_attribute>(133);  // named since CUDA 12.3
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{1};
  std::array<unsigned char, 128> dice{};
  if (getentropy(dice.data(), dice.size()) != 0) {
    return row_identity::absent("the system has no random numbers to tell this process's row by");
  }

  // An MPS server's row can follow our moves too, and holds other clients' bytes.
  const auto clients = card.processes(process_list::mps_clients).value;
  const bool has_clients = clients && !clients->empty();
  const bool may_be_client = has_clients || !clients || device_flag(device, mps_enabled);

  row_followers in_compute{card.listed(process_list::compute)};
  row_followers in_clients{clients.value_or(process_rows{})};
  for (std::size_t move = 0; move < dice.size(); ++move) {
    const std::size_t before = pages.count();
    const std::size_t now =
        (before + 1 + (dice[move] % probe_pages::most_pages)) % (probe_pages::most_pages + 1);
    if (pages.resize(now) != CUDA_SUCCESS) {
      return row_identity::absent("the card filled up while this process's row was being told");
    }
    constexpr std::size_t page = probe_pages::page_bytes;
    in_compute.observe(card.listed(process_list::compute), before * page, now * page);
    if (has_clients) {
      in_clients.observe(card.listed(process_list::mps_clients), before * page, now * page);
    }
    if (const auto pid = in_clients.proven_pid()) {
      return {process_list::mps_clients, *pid, {}};
    }
    if (const auto pid = in_compute.proven_pid();
        pid && (!may_be_client || *pid == static_cast<unsigned>(getpid()))) {
      return {process_list::compute, *pid, {}};
    }
    // The driver stalls every call while other processes create their contexts, so the shortest
    // proof is never cut off.
    if (move + 1 >= row_followers::moves_for_proof && std::chrono::steady_clock::now() > deadline) {
      break;
    }
  }
  return row_identity::absent(
      in_compute.proven_pid()
          ? "the one NVML row that follows this process's allocations may be an MPS server's"
          : "NVML's rows are ambiguous: no single one follows this process's allocations");
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
