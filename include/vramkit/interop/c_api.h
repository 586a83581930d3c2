// The interface of libvramkit_c.so, which puts PyTorch and CuPy on each device's default pool.
// See docs/python.md. Every function is thread-safe. A negative device means the current one.
// The caller allocates the structs, so they never grow: a new figure comes with a new function.
#pragma once

// NOLINTBEGIN(modernize-*, performance-enum-size): C compiles this too
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/// What a `cudaStream_t` points to. A null stream is the legacy one.
struct CUstream_st;

enum vramkit_status {
  VRAMKIT_SUCCESS = 0,
  VRAMKIT_OUT_OF_MEMORY = 1,
  VRAMKIT_BAD_ARGUMENT = 2,
  VRAMKIT_FAILURE = 3,
};

/// The message of this thread's last failure. Valid until its next one.
const char* vramkit_last_error(void);

/// The members of `vramkit::pool_stats`, all zero until a framework has allocated on the device.
struct vramkit_pool_stats {
  size_t in_use_bytes;
  size_t rounding_bytes;
  size_t idle_bytes;
  size_t graph_bytes;
  size_t held_bytes;
  size_t peak_held_bytes;
  size_t live_blocks;
  size_t rejected_frees;
};

enum vramkit_status vramkit_stats(int device, struct vramkit_pool_stats* stats);

/// `pool::trim()`, or `synchronize_and_trim()` if `wait` is not 0.
enum vramkit_status vramkit_trim(int device, int wait, size_t* returned_bytes);

/// `set_process_limit()`. `limit` is written as in VRAMKIT_LIMIT ("4GiB", "33%"), or null for none.
/// Here a negative device means every device. Gives the limit in force, on the current device if on
/// all, or 0 if there is none.
enum vramkit_status vramkit_set_limit(int device, const char* limit, size_t* limit_bytes);

/// `report()` as a table, or as JSON if `json` is not 0. Valid until this thread's next report.
enum vramkit_status vramkit_report(int device, int json, const char** text);

// CuPy. Its CFunctionAllocator names no stream, so a Python allocator function calls these.

/// Read `pointer`, `bytes` and `device`, and give the whole struct back unchanged.
struct vramkit_cupy_block {
  void* pointer;
  size_t bytes;
  int device;
  struct CUstream_st* private_stream;  ///< The library's own: its meaning may change.
  uint64_t private_thread;             ///< Likewise.
};

/// `stream` must stay alive until the block is freed.
enum vramkit_status vramkit_cupy_alloc(size_t bytes, int device, struct CUstream_st* stream,
                                       struct vramkit_cupy_block* block);

/// Frees behind the work on the block's own stream and on `current`, which is of the same device.
/// After a failure the block stays allocated. A second free is a bad argument, unless the address
/// has since gone to a block of the same size, which it would free.
enum vramkit_status vramkit_cupy_free(const struct vramkit_cupy_block* block,
                                      struct CUstream_st* current);

// PyTorch. It checks no result, so the hooks of its CUDAPluggableAllocator throw C++ exceptions.

/// Fails unless PyTorch is loaded and its current stream can be asked for, without which a free
/// could not wait for that stream. Does not start CUDA.
enum vramkit_status vramkit_torch_check(void);

/// Null only for 0 bytes. Throws `c10::OutOfMemoryError` in a process that has PyTorch loaded.
void* vramkit_torch_alloc(size_t bytes, int device, struct CUstream_st* stream);
/// Frees behind the work on `stream` and on PyTorch's current stream. Never throws.
void vramkit_torch_free(void* block, size_t bytes, int device, struct CUstream_st* stream);
/// Ignores memory that is not the start of a pool's block. The legacy stream stands for that of
/// every device with a pool.
void vramkit_torch_record_stream(void* block, struct CUstream_st* stream);
/// Trims on every device. Waits for freed blocks' work first, unless PyTorch is capturing.
void vramkit_torch_empty_cache(void);
/// `set_process_limit()` to that share of the card.
void vramkit_torch_set_memory_fraction(double fraction, int device);
/// Between these two, `vramkit_torch_empty_cache` does not wait. Captures may overlap.
void vramkit_torch_begin_capture(void);
void vramkit_torch_end_capture(void);

struct vramkit_torch_usage {
  size_t allocated_bytes;  ///< PyTorch's blocks alone.
  size_t peak_allocated_bytes;
  size_t held_bytes;       ///< The whole pool.
  size_t peak_held_bytes;  ///< As seen at PyTorch's allocations.
};

/// If `reset_peaks` is not 0, the peaks first start again from the present figures.
enum vramkit_status vramkit_torch_stats(int device, int reset_peaks,
                                        struct vramkit_torch_usage* usage);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*, performance-enum-size)
