// The driver's own pools, behind cuMemAllocAsync and graphs' allocation nodes.

#include "driver.hpp"

namespace vramkit_sim::detail {
namespace {

constexpr std::size_t async_pool_step = 32 * mib;
/// A pool's handle has its device in the low bits, and nothing above them if it is the default.
constexpr std::uint64_t handles_per_pool = 128;

CUmemoryPool pool_handle(device& card, std::uint64_t number) {
  auto* const handle = to_handle<CUmemoryPool>((number * handles_per_pool) +
                                               static_cast<std::uint64_t>(card.ordinal) + 1);
  card.pools.try_emplace(handle);
  return handle;
}

device& device_of(machine& sim, CUmemoryPool handle) {
  return find_device(sim, static_cast<int>(handle_number(handle) % handles_per_pool) - 1);
}

async_pool& find_pool(machine& sim, CUmemoryPool handle) {
  return find_in(sim, device_of(sim, handle).pools, handle, "a pool");
}

void take_from(machine& sim, device& card, async_pool& pool, CUdeviceptr address,
               std::size_t bytes) {
  recharge(sim, card, pool.held_bytes,
           std::max(pool.held_bytes, round_up(pool.used_bytes + bytes, async_pool_step)));
  pool.used_bytes += bytes;
  pool.unobserved_bytes -= std::min(pool.unobserved_bytes, bytes);
  add_block(sim, card, mapping_kind::async_block, address, bytes).pool = &pool;
}

void capture_allocation(machine& sim, stream& target, CUdeviceptr address, std::size_t bytes) {
  graph_node& node = capture_work(sim, target, [=](machine& later, stream& lane) {
    require(later.mappings.count(address) == 0);
    take_from(later, *lane.card, lane.card->graph_memory, address, bytes);
  });
  node.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC;
  node.address = address;
  node.bytes = bytes;
}

CUdeviceptr allocate_on(machine& sim, stream& target, CUmemoryPool pool, std::size_t bytes) {
  if (bytes == 0) {
    return 0;
  }
  require_possible_size(bytes);
  const CUdeviceptr address = take_addresses(sim, round_up(bytes, page_bytes), page_bytes);
  try {
    if (target.capturing) {
      capture_allocation(sim, target, address, bytes);
    } else {
      synchronize_implicitly(sim, target);
      take_from(sim, device_of(sim, pool), find_pool(sim, pool), address, bytes);
    }
  } catch (const refusal&) {
    sim.addresses.give(address, round_up(bytes, page_bytes));
    throw;
  }
  return address;
}

void free_on_stream(machine& sim, stream& target, CUdeviceptr address) {
  if (target.capturing) {
    graph_node& node = capture_work(
        sim, target, [=](machine& later, stream& lane) { free_on_stream(later, lane, address); });
    node.type = CU_GRAPH_NODE_TYPE_MEM_FREE;
    node.address = address;
    return;
  }
  const auto block = find_block(sim, address);
  queue_access(sim, target, address, block->second.memory->bytes, access_kind::write);
  if (async_pool* pool = block->second.pool) {
    pool->unobserved_bytes += block->second.memory->bytes;
  }
  remove_block(sim, block);
}

}  // namespace

void trim(machine& sim, device& card, async_pool& pool) {
  recharge(sim, card, pool.held_bytes,
           round_up(pool.used_bytes + pool.unobserved_bytes, async_pool_step));
}

void trim_async_pools(machine& sim, device& card) {
  card.graph_memory.unobserved_bytes = 0;
  for (auto& [handle, pool] : card.pools) {
    pool.unobserved_bytes = 0;
    trim(sim, card, pool);
  }
}

}  // namespace vramkit_sim::detail

using namespace vramkit_sim::detail;

CUresult cuMemAllocAsync(CUdeviceptr* address, std::size_t bytes, CUstream handle) {
  return driver_call(__func__, [&](machine& sim) {
    stream& target = find_stream(sim, handle);
    output(address) = 0;
    *address = allocate_on(sim, target, pool_handle(*target.card, 0), bytes);
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, std::size_t bytes, CUmemoryPool pool,
                                 CUstream handle) {
  return driver_call(__func__, [&](machine& sim) {
    output(address) = 0;
    *address = allocate_on(sim, find_stream(sim, handle), pool, bytes);
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  return driver_call(__func__, [&](machine& sim) {
    stream& target = find_stream(sim, handle);
    if (address != 0) {
      free_on_stream(sim, target, address);
    }
  });
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice ordinal) {
  return driver_call(
      __func__, [&](machine& sim) { output(pool) = pool_handle(find_device(sim, ordinal), 0); });
}

CUresult cuDeviceGetMemPool(CUmemoryPool* pool, CUdevice ordinal) {
  return driver_call(
      __func__, [&](machine& sim) { output(pool) = pool_handle(find_device(sim, ordinal), 0); });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return driver_call(__func__, [&](machine& sim) {
    require(output(properties).location.type == CU_MEM_LOCATION_TYPE_DEVICE,
            CUDA_ERROR_NOT_SUPPORTED);
    output(pool) = pool_handle(find_device(sim, properties->location.id), ++sim.last_id);
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, std::size_t kept_bytes) {
  return driver_call(__func__, [&](machine& sim) {
    refuse_unsafe_call(sim);
    require(kept_bytes == 0, CUDA_ERROR_NOT_SUPPORTED);
    trim(sim, device_of(sim, handle), find_pool(sim, handle));
  });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  return driver_call(__func__, [&](machine& sim) {
    refuse_unsafe_call(sim);
    const async_pool& pool = find_pool(sim, handle);
    require(attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT ||
                attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
            CUDA_ERROR_NOT_SUPPORTED);
    output(static_cast<cuuint64_t*>(value)) =
        attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT ? pool.used_bytes : pool.held_bytes;
  });
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice ordinal, CUgraphMem_attribute attribute,
                                      void* value) {
  return driver_call(__func__, [&](machine& sim) {
    const async_pool& pool = find_device(sim, ordinal).graph_memory;
    output(static_cast<cuuint64_t*>(value)) =
        attribute == CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT ? pool.used_bytes : pool.held_bytes;
  });
}

CUresult cuDeviceGraphMemTrim(CUdevice ordinal) {
  return driver_call(__func__, [&](machine& sim) {
    device& card = find_device(sim, ordinal);
    trim(sim, card, card.graph_memory);
  });
}
