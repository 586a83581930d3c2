#pragma once

// Each way to take memory, through the driver API alone.

#include "routes.hpp"

#include <functional>
#include <map>
#include <string>

namespace actor {

struct block {
  CUdeviceptr address = 0;
  std::function<void()> free;
};

inline std::string ptx_of(const std::string& declarations, const std::string& body) {
  return ".version 7.0\n.target sm_75\n.address_size 64\n" + declarations +
         "\n.visible .entry run(.param .u64 zero) {\n.reg .b64 %a, %b;\n"
         "ld.param.u64 %b, [zero];\n" +
         body + "\nret;\n}\n";
}

inline CUfunction load(const std::string& declarations, const std::string& body) {
  CUmodule code = nullptr;
  VRAMKIT_CALL(cuModuleLoadData, &code, ptx_of(declarations, body).c_str());
  CUfunction kernel = nullptr;
  must(cuModuleGetFunction(&kernel, code, "run"));
  return kernel;
}

inline std::string body_with_frame(std::size_t bytes) {
  return ".local .align 8 .b8 frame[" + std::to_string(bytes) +
         "];\ncvta.local.u64 %a, frame;\nadd.u64 %a, %a, %b;\nst.volatile.u64 [%a], %b;";
}

inline CUfunction load_with_frame(std::size_t bytes) { return load("", body_with_frame(bytes)); }

inline CUfunction load_with_malloc() {
  return load(".extern .func (.param .b64 block) malloc(.param .b64 bytes);",
              "{\n.param .b64 size;\n.param .b64 got;\nst.param.b64 [size], 16;\n"
              "call.uni (got), malloc, (size);\nld.param.b64 %a, [got];\n}\n"
              "st.volatile.u64 [%a], %b;");
}

/// One that brings in the driver's support for `assert`, and never fails.
inline CUfunction load_with_assert() {
  return load(
      ".extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, "
      ".param .b64 e);",
      ".reg .pred %p;\nsetp.eq.u64 %p, %b, 0;\n@%p ret;\n"
      "call.uni __assertfail, (%b, %b, 0, %b, %b);");
}

inline void launch(CUfunction kernel, CUstream stream = nullptr) {
  unsigned long long zero = 0;
  void* parameter = &zero;
  VRAMKIT_CALL(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, stream, &parameter, nullptr);
}

/// A library's kernel has one handle for all contexts, and grows the stacks of each.
inline void launch_in_two_contexts(std::size_t frame_bytes) {
  const auto load_library =
      reinterpret_cast<decltype(&cuLibraryLoadData)>(loaded("cuLibraryLoadData"));
  const auto find_kernel =
      reinterpret_cast<decltype(&cuLibraryGetKernel)>(loaded("cuLibraryGetKernel"));
  const auto create_context =
      reinterpret_cast<CUresult (*)(CUcontext*, unsigned, CUdevice)>(loaded("cuCtxCreate_v2"));
  must(load_library != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED);
  CUlibrary library = nullptr;
  must(load_library(&library, ptx_of("", body_with_frame(frame_bytes)).c_str(), nullptr, nullptr, 0,
                    nullptr, nullptr, 0));
  CUkernel kernel = nullptr;
  must(find_kernel(&kernel, library, "run"));
  launch(reinterpret_cast<CUfunction>(kernel));
  CUcontext second = nullptr;
  must(create_context(&second, 0, 0));
  launch(reinterpret_cast<CUfunction>(kernel));
}

inline CUstream own_stream() {
  static CUstream stream = nullptr;
  if (stream == nullptr) {
    VRAMKIT_CALL(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  }
  return stream;
}

inline CUgraph record(const std::function<void()>& work) {
  must(cuStreamBeginCapture(own_stream(), CU_STREAM_CAPTURE_MODE_GLOBAL));
  CUgraph graph = nullptr;
  try {
    work();
  } catch (const failure&) {
    cuStreamEndCapture(own_stream(), &graph);
    throw;
  }
  must(cuStreamEndCapture(own_stream(), &graph));
  return graph;
}

inline CUgraphExec capture(const std::function<void()>& work) {
  CUgraphExec executable = nullptr;
  VRAMKIT_CALL(cuGraphInstantiateWithFlags, &executable, record(work), 0);
  return executable;
}

inline block freed_plainly(CUdeviceptr address) {
  return {address, [=] { VRAMKIT_CALL(cuMemFree, address); }};
}

inline block freed_in_order(CUdeviceptr address) {
  return {address, [=] { VRAMKIT_CALL(cuMemFreeAsync, address, nullptr); }};
}

[[gnu::noinline]] inline block take_plain(std::size_t bytes) {
  CUdeviceptr address = 0;
  VRAMKIT_CALL(cuMemAlloc, &address, bytes);
  return freed_plainly(address);
}

inline block take_pitched(std::size_t bytes) {
  CUdeviceptr address = 0;
  std::size_t pitch = 0;
  VRAMKIT_CALL(cuMemAllocPitch, &address, &pitch, 600, bytes / 1024, 4);
  return freed_plainly(address);
}

inline block take_async(std::size_t bytes) {
  CUdeviceptr address = 0;
  VRAMKIT_CALL(cuMemAllocAsync, &address, bytes, nullptr);
  return freed_in_order(address);
}

inline block take_from_pool(std::size_t bytes) {
  static CUmemoryPool pool = nullptr;
  if (pool == nullptr) {
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    VRAMKIT_CALL(cuMemPoolCreate, &pool, &properties);
  }
  CUdeviceptr address = 0;
  VRAMKIT_CALL(cuMemAllocFromPoolAsync, &address, bytes, pool, nullptr);
  return freed_in_order(address);
}

/// Its handle goes as soon as it is mapped.
inline block take_page(std::size_t bytes) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemGenericAllocationHandle page = 0;
  VRAMKIT_CALL(cuMemCreate, &page, bytes, &properties, 0);
  CUdeviceptr address = 0;
  must(cuMemAddressReserve(&address, bytes, 0, 0, 0));
  VRAMKIT_CALL(cuMemMap, address, bytes, 0, page, 0);
  VRAMKIT_CALL(cuMemRelease, page);
  return {address, [=] { VRAMKIT_CALL(cuMemUnmap, address, bytes); }};
}

inline block take_array(std::size_t bytes) {
  const CUDA_ARRAY_DESCRIPTOR shape{2048, bytes / 8192, CU_AD_FORMAT_FLOAT, 1};
  CUarray array = nullptr;
  VRAMKIT_CALL(cuArrayCreate, &array, &shape);
  return {0, [=] { VRAMKIT_CALL(cuArrayDestroy, array); }};
}

inline block take_volume(std::size_t bytes) {
  const CUDA_ARRAY3D_DESCRIPTOR shape{256, 256, bytes >> 18U, CU_AD_FORMAT_FLOAT, 1, 0};
  CUarray array = nullptr;
  VRAMKIT_CALL(cuArray3DCreate, &array, &shape);
  return {0, [=] { VRAMKIT_CALL(cuArrayDestroy, array); }};
}

inline block take_mipmaps(std::size_t bytes) {
  const CUDA_ARRAY3D_DESCRIPTOR shape{2048, bytes / 8192 * 3 / 4, 0, CU_AD_FORMAT_FLOAT, 1, 0};
  CUmipmappedArray array = nullptr;
  VRAMKIT_CALL(cuMipmappedArrayCreate, &array, &shape, 4);
  return {0, [=] { VRAMKIT_CALL(cuMipmappedArrayDestroy, array); }};
}

inline block take_by_graph(std::size_t bytes) {
  CUdeviceptr address = 0;
  CUgraphExec graph =
      capture([&] { VRAMKIT_CALL(cuMemAllocAsync, &address, bytes, own_stream()); });
  VRAMKIT_CALL(cuGraphLaunch, graph, nullptr);
  return freed_in_order(address);
}

inline void use_temporary(std::size_t bytes) {
  CUdeviceptr address = 0;
  VRAMKIT_CALL(cuMemAllocAsync, &address, bytes, own_stream());
  VRAMKIT_CALL(cuMemFreeAsync, address, own_stream());
}

inline block take_graph_temporary(std::size_t bytes) {
  VRAMKIT_CALL(cuGraphLaunch, capture([&] { use_temporary(bytes); }), nullptr);
  return {};
}

/// A graph that has as many frees as allocations, and yet keeps its block.
inline block take_by_exchange(std::size_t bytes) {
  const CUdeviceptr earlier = take_by_graph(1024).address;
  CUdeviceptr address = 0;
  CUgraphExec graph = capture([&] {
    VRAMKIT_CALL(cuMemAllocAsync, &address, bytes, own_stream());
    VRAMKIT_CALL(cuMemFreeAsync, earlier, own_stream());
  });
  VRAMKIT_CALL(cuGraphLaunch, graph, nullptr);
  return freed_in_order(address);
}

inline block take_by_update(std::size_t bytes) {
  CUgraphExec graph = capture([] { use_temporary(1024); });
  VRAMKIT_CALL(cuGraphLaunch, graph, nullptr);
  CUgraphExecUpdateResultInfo outcome{};
  must(cuGraphExecUpdate(graph, record([&] { use_temporary(bytes); }), &outcome));
  VRAMKIT_CALL(cuGraphLaunch, graph, nullptr);
  return {};
}

/// The heap can be taken only once, so this just sets its size anew.
inline block take_heap(std::size_t bytes) {
  std::size_t size = 0;
  must(cuCtxGetLimit(&size, CU_LIMIT_MALLOC_HEAP_SIZE));
  VRAMKIT_CALL(cuCtxSetLimit, CU_LIMIT_MALLOC_HEAP_SIZE, size + bytes);
  return {};
}

/// What each thread must have for the stacks to grow by about that much.
inline std::size_t larger_stack(std::size_t bytes) {
  int processors = 0;
  int threads = 0;
  std::size_t size = 0;
  must(cuDeviceGetAttribute(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
  must(cuDeviceGetAttribute(&threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 0));
  must(cuCtxGetLimit(&size, CU_LIMIT_STACK_SIZE));
  return size + ((bytes / static_cast<std::size_t>(processors * threads) + 15) / 16 * 16);
}

inline block take_stack_by_limit(std::size_t bytes) {
  VRAMKIT_CALL(cuCtxSetLimit, CU_LIMIT_STACK_SIZE, larger_stack(bytes));
  return {};
}

inline block take_stack_by_launch(std::size_t bytes) {
  launch(load_with_frame(larger_stack(bytes)));
  return {};
}

inline block take_stack_by_graph(std::size_t bytes) {
  CUfunction kernel = load_with_frame(larger_stack(bytes));
  VRAMKIT_CALL(cuGraphLaunch, capture([&] { launch(kernel, own_stream()); }), nullptr);
  return {};
}

inline std::string table_of(std::size_t bytes) {
  return ".visible .global .align 8 .b8 table[" + std::to_string(bytes) + "];";
}

inline block take_code(std::size_t bytes) {
  load(table_of(bytes), "st.volatile.global.u64 [table], %b;");
  return {};
}

inline block take(const std::string& way, std::size_t bytes) {
  static const std::map<std::string, block (*)(std::size_t)> ways{
      {"plain", take_plain},
      {"pitched", take_pitched},
      {"async", take_async},
      {"pool", take_from_pool},
      {"page", take_page},
      {"array", take_array},
      {"volume", take_volume},
      {"mipmaps", take_mipmaps},
      {"graph", take_by_graph},
      {"graph-temporary", take_graph_temporary},
      {"graph-exchange", take_by_exchange},
      {"graph-update", take_by_update},
      {"heap", take_heap},
      {"stack-limit", take_stack_by_limit},
      {"stack", take_stack_by_launch},
      {"graph-stack", take_stack_by_graph},
      {"code", take_code}};
  return ways.at(way)(bytes);
}

}  // namespace actor
