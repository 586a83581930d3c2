#pragma once

#include <vramkit/detail/pool/pool_core.hpp>
#include <vramkit/detail/report/ledgers.hpp>
#include <vramkit/types/ipc_location.hpp>
#include <vramkit/types/pool_capabilities.hpp>

#include <stdexcept>
#include <string>

// A pool's memory as other devices and other processes see it.

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

inline void require_possible_peer(pool_core& core, int peer) {
  const int owner = core.budget().ledger().device();
  int connected = 0;
  check(cuda().device_can_access_peer(&connected, peer, owner), "asking about peer access");
  const char* obstacle = nullptr;
  if (connected == 0) {
    obstacle = "the driver finds no peer-to-peer path (see `nvidia-smi topo -p2p r`)";
  } else if (peer >= page_access::most_devices) {
    obstacle = "only the first 64 devices can be peers";
  } else if (core.source().virtual_memory && !has_virtual_memory(peer)) {
    obstacle = "it has no virtual memory, so the pool needs pool_backend::segments";
  }
  if (obstacle != nullptr) {
    throw error{error_cause::unsupported, "device " + std::to_string(peer) +
                                              " cannot access the memory of device " +
                                              std::to_string(owner) + ": " + obstacle};
  }
}

/// Pages are opened one by one, and segments by a link between the two contexts. A pool of segments
/// may need both, since a kernel allocator or a growable buffer on it has pages.
inline void enable_peer_access(pool_core& core, int peer) {
  const slow_scope scope{core.context()};
  if (resolve_device(peer) == core.budget().ledger().device()) {
    return;
  }
  require_possible_peer(core, peer);
  const bool needs_link = !core.source().virtual_memory;
  const context_scope linking{needs_link ? ledger_of(peer).context() : core.context()};
  const auto link_contexts = [&, enable = cuda().context_enable_peer]() noexcept {
    const CUresult result = needs_link ? enable(core.context(), 0) : CUDA_SUCCESS;
    return result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? CUDA_SUCCESS : result;
  };
  check(core.budget().access().add_peer(peer, link_contexts), "giving a peer device access");
}

/// Null if there is none. NVIDIA documents the attribute for events as the test for memory too,
/// except on integrated devices, where it covers events alone.
inline const char* obstacle_to_ipc(pool_core& core) {
  const int device = core.budget().ledger().device();
  if (device_attribute(device, CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED) == 0 ||
      device_attribute(device, CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0) {
    return "the device does not support it";
  }
  return core.source().virtual_memory
             ? "it refuses mapped pages. Create the pool with pool_backend::segments"
             : nullptr;
}

inline pool_capabilities capabilities_of(pool_core& core) {
  const page_access& access = core.budget().access();
  pool_capabilities found;
  found.ipc = obstacle_to_ipc(core) == nullptr;
  found.rdma = core.source().virtual_memory
                   ? access.has_rdma()
                   : device_attribute(core.budget().ledger().device(),
                                      CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED) != 0;
  if (const CUresult failure = access.rdma_failure(); failure != CUDA_SUCCESS) {
    found.rdma = false;
    found.rdma_failure = describe_result(cuda(), failure);
  }
  return found;
}

inline ipc_location locate_for_ipc(pool_core& core, const void* block) {
  const slow_scope scope{core.context()};
  if (const char* obstacle = obstacle_to_ipc(core)) {
    throw error{error_cause::unsupported,
                std::string{"cudaIpcGetMemHandle cannot export this pool's memory: "} + obstacle};
  }
  const auto address = reinterpret_cast<CUdeviceptr>(block);
  if (core.size_of(address) == 0) {
    throw std::invalid_argument{
        "vramkit: the pointer to export is not the start of a live block of this pool"};
  }
  CUdeviceptr segment = 0;
  std::size_t segment_bytes = 0;
  check(cuda().segment_range(&segment, &segment_bytes, address), "finding a block's segment");
  return {to_pointer(segment), address - segment};
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
