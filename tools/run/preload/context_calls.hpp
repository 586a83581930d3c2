#pragma once

// Contexts, streams, and what the program is told of the card.

#include "run/preload/kernel_calls.hpp"
#include "run/preload/pooled_malloc.hpp"

#include <tuple>

namespace vramkit_run {

/// No query tells. About half of a context is its threads' stacks, of 1 KiB each.
inline need need_for_context(const watched_card* card) {
  return {card != nullptr ? 2 * stacks_of(*card, 1024) : 0, "a context", 0};
}

inline bool has_primary_context(CUdevice device) noexcept {
  static const driver_function state{"cuDevicePrimaryCtxGetState"};
  unsigned flags = 0;
  int active = 0;
  state(device, &flags, &active);
  return active != 0;
}

inline CUresult retain_primary(const driver_function& real, CUcontext* context, CUdevice device) {
  static std::atomic<CUdevice> latest_device{-1};
  if (const CUdevice earlier = latest_device.exchange(device); earlier >= 0 && earlier != device) {
    seen_calls::has_several_contexts = true;
  }
  watched_card* card = card_at(device);
  need wanted = need_for_context(card);
  wanted.recount = [device, bytes = wanted.bytes] {
    return has_primary_context(device) ? 0 : bytes;
  };
  const CUresult result = watched_call{has_primary_context(device) ? nullptr : card,
                                       memory_kind::context, wanted}(real, context, device);
  if (result == CUDA_SUCCESS && card != nullptr) {
    card->primary_context = *context;
  }
  return result;
}

/// The device comes last in each version.
template <class... Arguments>
CUresult create_context(const driver_function& real, Arguments... arguments) {
  seen_calls::has_several_contexts = true;
  watched_card* card = card_at(std::get<sizeof...(Arguments) - 1>(std::tuple{arguments...}));
  return watched_call{card, memory_kind::context, need_for_context(card)}(real, arguments...);
}

template <class... Arguments>
CUresult create_green_context(const driver_function& real, Arguments... arguments) {
  seen_calls::has_several_contexts = true;
  return measured<memory_kind::context>(real, arguments...);
}

inline void account_for_ended(watched_card& card, CUcontext context) noexcept {
  the<seen_calls>().forget_all();
  card.graphs.released();
  own_work([&] {
    const auto abandoned = the<block_table>().abandon(context);
    the<pooled_malloc>().forget_context(context, abandoned);
    row_change fall;
    for (const auto& [key, ended] : abandoned) {
      fall -= ended.rise();
    }
    card.row.forget_context(context);
    card.row.enter(memory_kind::context);
    card.row.leave(memory_kind::context, fall, true, row_source::measured);
  });
}

/// A release or a reset. Libraries retain and release it all the time, to no effect.
inline CUresult leave_primary(const driver_function& real, CUdevice device) {
  const CUresult result = real(device);
  if (result == CUDA_SUCCESS && !has_primary_context(device)) {
    watched_card* card = card_at(device);
    if (CUcontext ended = card != nullptr ? card->primary_context.exchange(nullptr) : nullptr) {
      account_for_ended(*card, ended);
    }
  }
  return result;
}

inline CUresult destroy_context(const driver_function& real, CUcontext context) {
  watched_card* card = nullptr;
  own_work([&] {
    const vramkit::detail::context_scope scope{context};
    card = current_card();
  });
  const CUresult result = real(context);
  if (result == CUDA_SUCCESS && card != nullptr) {
    account_for_ended(*card, context);
  }
  return result;
}

template <class... Arguments>
CUresult create_stream(const driver_function& real, Arguments... arguments) {
  const need wanted{vramkit::detail::device_ledger::stream_claim_bytes, "a stream", 0};
  return watched_call{current_card(), memory_kind::streams, wanted}(real, arguments...);
}

inline CUresult total_memory(const driver_function& real, std::size_t* total, CUdevice device) {
  const CUresult result = real(total, device);
  if (const watched_card* card =
          result == CUDA_SUCCESS && has_limit() ? card_at(device) : nullptr) {
    *total = std::min(*total, *card->member.limit());
  }
  return result;
}

/// What is called free can be had in one allocation.
inline CUresult memory_info(const driver_function& real, std::size_t* free, std::size_t* total) {
  using namespace vramkit::detail;
  const CUresult result = real(free, total);
  if (watched_card* card = result == CUDA_SUCCESS && has_limit() ? current_card() : nullptr) {
    const std::size_t limit = *card->member.limit();
    if (total != nullptr) {
      *total = std::min(*total, limit);
    }
    own_work([&] {
      card->row.refresh();
      const std::size_t taken = card->member.total(true).held_bytes() + need{}.spare_bytes;
      if (free != nullptr) {
        *free = std::min(*free, round_down(subtract_or_zero(limit, taken), as_charged(1)));
      }
    });
  }
  return result;
}

}  // namespace vramkit_run
