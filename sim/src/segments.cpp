// Memory that the driver places itself: cuMemAlloc, its async pool, and pinned host memory.

#include "driver.hpp"

namespace vramkit_sim::detail {
namespace {

constexpr std::size_t segment_alignment = 512;
constexpr std::size_t largest_shared_request = mib;
constexpr std::size_t async_pool_step = 32 * mib;
/// The gap after a shared page keeps its free space from merging with the next one's.
constexpr std::size_t shared_page_stride = 2 * page_bytes;

/// Takes addresses and memory, or neither.
CUdeviceptr take_pages(machine& sim, device& card, std::size_t address_bytes,
                       std::size_t charged_bytes) {
  const CUdeviceptr address = take_addresses(sim, address_bytes, page_bytes);
  try {
    charge(sim, card, charged_bytes);
  } catch (const refusal&) {
    sim.addresses.give(address, address_bytes);
    throw;
  }
  return address;
}

CUdeviceptr place_segment(machine& sim, device& card, std::size_t bytes) {
  if (bytes > largest_shared_request) {
    return take_pages(sim, card, round_up(bytes, page_bytes), round_up(bytes, page_bytes));
  }
  const std::size_t rounded = round_up(bytes, segment_alignment);
  if (const auto address = card.shared_page_space.take(rounded, segment_alignment)) {
    return *address;
  }
  const CUdeviceptr page = take_pages(sim, card, shared_page_stride, page_bytes);
  card.shared_page_space.give(page + rounded, page_bytes - rounded);
  return page;
}

void add_block(machine& sim, device& card, mapping_kind kind, CUdeviceptr address,
               std::size_t bytes) {
  sim.mappings.emplace(address, mapping{kind, std::make_shared<physical_memory>(card, bytes),
                                        card.bit(), card.bit()});
  sim.live.segments += kind == mapping_kind::segment ? 1 : 0;
}

mapping_table::iterator find_block(machine& sim, CUdeviceptr address) {
  const auto found = sim.mappings.find(address);
  require(found != sim.mappings.end() && found->second.kind != mapping_kind::page);
  return found;
}

mapping_table::iterator remove_block(machine& sim, mapping_table::iterator block) {
  const CUdeviceptr address = block->first;
  const std::size_t bytes = block->second.memory->bytes;
  device& card = *block->second.memory->card;
  sim.live.segments -= block->second.kind == mapping_kind::segment ? 1U : 0U;
  if (block->second.kind == mapping_kind::async_block) {
    sim.addresses.give(address, round_up(bytes, page_bytes));
    card.pool.used_bytes -= bytes;
  } else if (bytes > largest_shared_request) {
    sim.addresses.give(address, round_up(bytes, page_bytes));
    card.row_bytes -= round_up(bytes, page_bytes);
  } else if (card.shared_page_space.give(address, round_up(bytes, segment_alignment)) ==
             page_bytes) {
    const CUdeviceptr page = address - (address % page_bytes);
    card.shared_page_space.remove(page);
    sim.addresses.give(page, shared_page_stride);
    card.row_bytes -= page_bytes;
  }
  return sim.mappings.erase(block);
}

void require_possible_size(std::size_t bytes) {
  require(bytes != 0);
  require(bytes <= device_address_bytes, CUDA_ERROR_OUT_OF_MEMORY);
}

void allocate_pinned(machine& sim, void** host, std::size_t bytes) {
  current_device(sim);
  require_possible_size(bytes);
  refuse_unsafe_call(sim);
  std::vector<std::byte> memory(bytes);
  std::byte* const start = memory.data();
  output(host) = start;
  sim.pinned.emplace(start, std::move(memory));
}

}  // namespace

void free_segments(machine& sim, device& card) {
  for (auto at = sim.mappings.begin(); at != sim.mappings.end();) {
    const bool dies = at->second.kind != mapping_kind::page && at->second.memory->card == &card;
    at = dies ? remove_block(sim, at) : std::next(at);
  }
  for (auto at = sim.registered.begin(); at != sim.registered.end();) {
    at = at->second == &card ? sim.registered.erase(at) : std::next(at);
  }
  trim_async_pool(sim, card);
}

void trim_async_pool(machine& sim, device& card) {
  recharge(sim, card, card.pool.held_bytes, round_up(card.pool.used_bytes, async_pool_step));
}

bool is_pinned(const machine& sim, const void* host) {
  const auto* address = static_cast<const std::byte*>(host);
  const auto after = sim.pinned.upper_bound(address);
  return after != sim.pinned.begin() &&
         std::less{}(address, std::prev(after)->first + std::prev(after)->second.size());
}

}  // namespace vramkit_sim::detail

using namespace vramkit_sim::detail;

CUresult cuMemAlloc_v2(CUdeviceptr* address, std::size_t bytes) {
  return driver_call(__func__, [&](machine& sim) {
    device& card = current_device(sim);
    require_possible_size(bytes);
    refuse_unsafe_call(sim);
    require(address != nullptr);
    *address = place_segment(sim, card, bytes);
    add_block(sim, card, mapping_kind::segment, *address, bytes);
  });
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  return driver_call(__func__, [&](machine& sim) {
    current_device(sim);
    if (address == 0) {
      return;
    }
    refuse_unsafe_call(sim);
    const device& owner = require_usable(*find_block(sim, address)->second.memory->card);
    wait_on_host(sim, owner.primary->all_work);
    const auto block = find_block(sim, address);
    object_if_busy(sim, *block->second.memory, address, "freeing");
    remove_block(sim, block);
  });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, std::size_t bytes, CUstream handle) {
  return driver_call(__func__, [&](machine& sim) {
    stream& target = find_stream(sim, handle);
    require(!target.capturing, CUDA_ERROR_NOT_SUPPORTED);
    output(address) = 0;
    if (bytes == 0) {
      return;
    }
    require_possible_size(bytes);
    synchronize_implicitly(sim, target);
    async_pool& pool = target.card->pool;
    const std::size_t held =
        std::max(pool.held_bytes, round_up(pool.used_bytes + bytes, async_pool_step));
    *address = take_pages(sim, *target.card, round_up(bytes, page_bytes), held - pool.held_bytes);
    pool = {pool.used_bytes + bytes, held};
    add_block(sim, *target.card, mapping_kind::async_block, *address, bytes);
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  return driver_call(__func__, [&](machine& sim) {
    stream& target = find_stream(sim, handle);
    require(!target.capturing, CUDA_ERROR_NOT_SUPPORTED);
    if (address != 0) {
      const auto block = find_block(sim, address);
      queue_access(sim, target, address, block->second.memory->bytes, access_kind::write);
      remove_block(sim, block);
    }
  });
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice ordinal) {
  return driver_call(__func__, [&](machine& sim) {
    find_device(sim, ordinal);
    output(pool) = to_handle<CUmemoryPool>(static_cast<std::uint64_t>(ordinal) + 1);
  });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  return driver_call(__func__, [&](machine& sim) {
    const async_pool& pool = find_device(sim, static_cast<int>(handle_number(handle)) - 1).pool;
    require(attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT ||
                attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
            CUDA_ERROR_NOT_SUPPORTED);
    output(static_cast<cuuint64_t*>(value)) =
        attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT ? pool.used_bytes : pool.held_bytes;
  });
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice ordinal, CUgraphMem_attribute /*attribute*/,
                                      void* value) {
  return driver_call(__func__, [&](machine& sim) {
    find_device(sim, ordinal);
    output(static_cast<cuuint64_t*>(value)) = 0;  // no graph here can allocate
  });
}

CUresult cuMemAllocHost_v2(void** host, std::size_t bytes) {
  return driver_call(__func__, [&](machine& sim) { allocate_pinned(sim, host, bytes); });
}

CUresult cuMemHostAlloc(void** host, std::size_t bytes, unsigned /*flags*/) {
  return driver_call(__func__, [&](machine& sim) { allocate_pinned(sim, host, bytes); });
}

CUresult cuMemFreeHost(void* host) {
  return driver_call(__func__, [&](machine& sim) {
    const device& card = current_device(sim);
    if (host != nullptr) {
      refuse_unsafe_call(sim);
      wait_on_host(sim, card.primary->all_work);
      require(sim.pinned.erase(static_cast<const std::byte*>(host)) == 1);
    }
  });
}

CUresult cuMemHostRegister_v2(void* host, std::size_t bytes, unsigned /*flags*/) {
  return driver_call(__func__, [&](machine& sim) {
    const device& card = current_device(sim);
    require(host != nullptr && bytes != 0);
    refuse_unsafe_call(sim);
    require(sim.registered.emplace(host, &card).second, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  });
}

CUresult cuMemHostUnregister(void* host) {
  return driver_call(__func__, [&](machine& sim) {
    current_device(sim);
    refuse_unsafe_call(sim);
    // The real one waits for the device but does not promise to, so this orders nothing.
    ++sim.blocking_calls;
    require(sim.registered.erase(host) == 1, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  });
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr* address, void* host, unsigned /*flags*/) {
  return driver_call(__func__, [&](machine& sim) {
    current_device(sim);
    require(sim.registered.count(host) == 1);
    output(address) = reinterpret_cast<CUdeviceptr>(host);
  });
}
