#pragma once

// What a thread calls. Neither function is inlined, since a kernel may have many calls.

#include <vramkit/detail/kernel/group_request.hpp>
#include <vramkit/detail/kernel/warp.hpp>

VRAMKIT_NAMESPACE_BEGIN
namespace detail::kernel {

VRAMKIT_HEAP_ENTRY void* allocate_small(heap_view heap, unsigned bytes) {
  const unsigned size_class = class_of(bytes);
  const word key = reinterpret_cast<std::uintptr_t>(heap.records) + size_class;
  const warp lanes{};
  group_request request{heap, size_class};
  std::uintptr_t address = 0;
  for (bool pending = true; lanes.any(pending);) {
    const group peers = lanes.match(pending ? key : 0);
    const batch own = pending && peers.leads() ? request.next(peers.size) : batch{};
    lanes.synchronize();
    const batch found{
        lanes.from_leader(peers, own.chunk), lanes.from_leader(peers, own.first_block),
        lanes.from_leader(peers, own.count),
        static_cast<failure>(lanes.from_leader(peers, static_cast<unsigned>(own.cause))),
        lanes.from_leader(peers, own.mask)};
    if (peers.rank < found.count) {
      address = heap.base + found.offset_of(peers.rank, size_class);
    }
    pending = pending && address == 0 && found.cause == failure::none;
  }
  request.finish();
  return reinterpret_cast<void*>(address);
}

VRAMKIT_HEAP_ENTRY void* allocate_large(heap_view heap, std::size_t bytes) {
  heap_records& all = *heap.records;
  supplied found{{}, failure::too_large};
  if (bytes <= largest_block_bytes) {
    const unsigned chunks = divide_up(static_cast<unsigned>(bytes), chunk_bytes);
    dice random;
    deadline limit;
    found = chunk_supply{heap, chunks, true}.obtain([chunks] { return chunks; }, {}, random, limit);
  }
  if (found.cause != failure::none) {
    count_failures(all, found.cause, 1);
    return nullptr;
  }
  add(state_of(all, found.run.first), chunk_state::large_tag(found.run.count));
  host_line{all, *heap.mail}.look_ahead();
  return reinterpret_cast<void*>(heap.base + word{found.run.first} * chunk_bytes);
}

VRAMKIT_ANYWHERE inline void* allocate_block(const heap_view& heap, std::size_t bytes) {
  if (bytes == 0 || heap.records == nullptr) {
    return nullptr;
  }
  return bytes <= largest_class_bytes ? allocate_small(heap, static_cast<unsigned>(bytes))
                                      : allocate_large(heap, bytes);
}

/// False if no live large block starts at the chunk.
VRAMKIT_ANYWHERE inline bool free_large(heap_records& all, unsigned chunk) {
  const chunk_state before{fetch_and(state_of(all, chunk), ~low_bits(32))};
  if (before.is_large()) {
    free_chunks{all}.give({chunk, before.large_chunks()});
  }
  return before.is_large();
}

VRAMKIT_HEAP_ENTRY void free_at(heap_records& all, word offset) {
  const warp lanes{};
  const auto chunk = static_cast<unsigned>(offset / chunk_bytes);
  const auto within = static_cast<unsigned>(offset % chunk_bytes);
  const bool is_inside = offset / chunk_bytes / region_chunks < load(all.region_count);
  const chunk_state state{is_inside ? load(state_of(all, chunk)) : 0};
  const slab home{all, chunk};
  bool is_marked = false;
  if (state.is_slab()) {
    const unsigned bytes = class_bytes(state.size_class());
    is_marked =
        within % bytes == 0 && within + bytes <= chunk_bytes && home.mark_freed(within / bytes);
  }
  lanes.synchronize();
  const group peers = lanes.match(is_marked ? reinterpret_cast<std::uintptr_t>(&home.state()) : 0);
  if (is_marked) {
    if (peers.leads()) {
      home.credit(peers.size);
    }
  } else if (!state.is_large() || within != 0 || !free_large(all, chunk)) {
    count_failures(all, failure::bad_free, 1);
  }
}

VRAMKIT_ANYWHERE inline void free_block(const heap_view& heap, const void* block) {
  if (block != nullptr && heap.records != nullptr) {
    free_at(*heap.records, reinterpret_cast<std::uintptr_t>(block) - heap.base);
  }
}

}  // namespace detail::kernel
VRAMKIT_NAMESPACE_END
