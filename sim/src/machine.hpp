#pragma once

// The state that both libraries share, under one lock.

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "access_history.hpp"
#include "contents.hpp"
#include "free_ranges.hpp"

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>

namespace vramkit_sim::detail {

inline constexpr std::size_t mib = std::size_t{1} << 20;
inline constexpr std::size_t page_bytes = 2 * mib;

/// Device addresses lie where Linux and the sanitizers put no program's memory.
inline constexpr CUdeviceptr first_device_address = 0x1100'0000'0000;
inline constexpr std::size_t device_address_bytes = 0x5000'0000'0000 - first_device_address;

struct device;
struct machine;
struct stream;

/// Queues a piece of work on a stream that does not capture.
using operation = std::function<void(machine&, stream&)>;

struct graph_node {
  device* card = nullptr;
  std::uint64_t stream_id = 0;  ///< where it was captured
  std::vector<CUgraphNode> dependencies;
  operation replay;
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;  ///< fills and copies pass for empty ones
  CUfunction kernel = nullptr;
  CUdeviceptr address = 0;  ///< of an allocation or a free
  std::size_t bytes = 0;
};

struct graph {
  std::uint64_t number = 0;     ///< in its drawing
  std::uint64_t origin_id = 0;  ///< the stream that began the capture
  bool capturing = false;
  std::map<CUgraphNode, graph_node> nodes;  ///< handles rise, so each follows its dependencies
  std::map<CUuserObject, std::size_t> references;
  vector_clock last_launch;  ///< of an executable
};

struct user_object {
  void* data = nullptr;
  CUhostFn destroy = nullptr;
  std::size_t caller_references = 0;
  std::size_t graph_references = 0;
  vector_clock launches;
};

/// For each stream of a capture, by id, how many of its captured operations come first.
using capture_clock = std::map<std::uint64_t, std::uint64_t>;

struct capture {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::uint64_t thread = 0;
  std::vector<stream*> streams;  ///< the first began it; none once it has ended
  CUgraph product = nullptr;
  std::uint64_t id = 0;
  bool ruined = false;
};

enum class stream_kind : std::uint8_t { legacy, blocking, non_blocking };

struct stream {
  device* card = nullptr;
  CUcontext green = nullptr;
  stream_kind kind = stream_kind::legacy;
  std::uint64_t id = 0;
  lane_id lane = 0;
  vector_clock clock;
  std::shared_ptr<capture> capturing;
  capture_clock captured;
  std::vector<CUgraphNode> last_nodes;  ///< what the next captured work depends on
};

/// Shares its device's memory and events, and has streams of its own.
struct green_context {
  std::uint64_t id = 0;  ///< 0 once it is destroyed
  stream default_stream;
  vector_clock all_work;
};

struct event {
  device* card = nullptr;
  bool recorded = false;
  vector_clock clock;
  std::shared_ptr<capture> captured_in;
  capture_clock captured;
  std::vector<CUgraphNode> last_nodes;
};

struct module {
  device* card = nullptr;
  std::string ptx;
  std::size_t frame_bytes = 0;
  std::size_t charged_bytes = 0;
};

/// What a reset takes away.
struct context {
  std::uint64_t id = 0;
  unsigned creator_thread = 0;
  CUresult fault = CUDA_SUCCESS;
  stream legacy;
  std::unordered_map<std::uint64_t, stream> per_thread;
  vector_clock all_work;
  vector_clock blocking_work;
  std::size_t stack_limit = 1024;
  std::size_t heap_limit = 8 * mib;
  bool heap_taken = false;
  std::size_t streams = 0;
  std::uint64_t peers = 0;  ///< a bit for each device whose segments it can reach
  // Parts of the row that are given back only with the context.
  std::size_t base_bytes = 0;
  std::size_t stack_bytes = 0;
  std::size_t stream_bytes = 0;
  std::size_t system_call_bytes = 0;
  std::size_t heap_bytes = 0;
};

/// One of the driver's own, behind cuMemAllocAsync or graphs' allocation nodes.
struct async_pool {
  std::size_t used_bytes = 0;
  std::size_t held_bytes = 0;
  std::size_t unobserved_bytes = 0;  ///< freed, which no trim releases until the host has waited
};

struct device {
  device_config config;
  int ordinal = 0;
  CUuuid uuid{};
  std::size_t row_bytes = 0;
  std::size_t peak_row_bytes = 0;
  std::map<unsigned, std::size_t> neighbours;
  std::size_t retains = 0;
  std::unique_ptr<context> primary;
  free_ranges shared_page_space;
  std::map<CUmemoryPool, async_pool> pools;  ///< the default one too, once it has been named
  async_pool graph_memory;

  [[nodiscard]] std::uint64_t bit() const { return std::uint64_t{1} << ordinal; }
  [[nodiscard]] unsigned pci_bus() const { return 0x10U + static_cast<unsigned>(ordinal); }
};

struct physical_memory {
  physical_memory(device& owner, std::size_t size) : card{&owner}, bytes{size}, data{size} {}

  device* card;
  std::size_t bytes;
  bool rdma = false;
  unsigned handle_types = 0;
  contents data;
  access_history history;
};

enum class mapping_kind : std::uint8_t { page, segment, async_block, imported };

struct mapping {
  mapping_kind kind = mapping_kind::page;
  std::shared_ptr<physical_memory> memory;
  std::uint64_t readers = 0;  ///< a bit for each device
  std::uint64_t writers = 0;
  async_pool* pool = nullptr;  ///< of an async block
};

using mapping_table = std::map<CUdeviceptr, mapping>;

/// Counts calls, and knows which of them are to fail.
struct call_counter {
  std::uint64_t calls = 0;
  std::uint64_t first_failure = 0;
  std::uint64_t failures = 0;
  int result = 0;
  std::function<void()> hook;

  int count() {
    ++calls;
    return calls >= first_failure && calls - first_failure < failures ? result : 0;
  }
};

struct machine {
  std::mutex mutex;
  std::condition_variable gate_opened;

  bool initialized = false;
  bool forked_after_init = false;
  std::size_t reservable_bytes = 0;
  std::vector<device> devices;
  nvml_config nvml;
  std::size_t nvml_users = 0;
  std::uint64_t last_id = 0;
  std::uint64_t last_capture_id = 0;

  timelines order;
  std::map<std::uint64_t, mark> gates;
  std::vector<std::unique_ptr<stream>> streams;
  std::vector<std::size_t> free_stream_slots;
  std::map<CUcontext, green_context> greens;
  std::unordered_map<CUevent, event> events;
  std::unordered_map<CUmodule, module> modules;
  std::vector<std::shared_ptr<capture>> captures;
  std::map<CUgraph, graph> graphs;
  std::uint64_t last_graph_number = 0;
  std::map<CUgraphExec, graph> executables;
  std::map<CUuserObject, user_object> user_objects;
  std::vector<user_object> unreferenced;  ///< destroyed once their launches have finished

  free_ranges addresses;
  std::map<CUdeviceptr, std::size_t> reservations;
  std::unordered_map<CUmemGenericAllocationHandle, std::shared_ptr<physical_memory>> pages;
  mapping_table mappings;
  std::map<const std::byte*, std::vector<std::byte>> pinned;
  std::map<void*, const device*> registered;

  std::map<std::string, call_counter, std::less<>> functions;
  call_counter any_cuda;
  call_counter any_nvml;
  std::uint64_t injected_failures = 0;
  const char* last_failed_call = "";
  std::uint64_t blocking_calls = 0;
  live_counts live;
  bool collecting = false;
  std::vector<objection> objections;
};

struct thread_state {
  std::uint64_t id = 0;
  std::vector<CUcontext> contexts;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
};

}  // namespace vramkit_sim::detail
