// `new` and `delete` on the installed allocator. It is built with and without -rdc=true.

#include "other_file.cuh"

#include <vramkit/device_buffer.hpp>
#include <vramkit/installed_kernel_allocator.cuh>

#include <gmock/gmock.h>

#include <cstdint>
#include <memory>

namespace {

using namespace vramkit::literals;
using testing::ElementsAre;

#ifdef __CUDACC_RDC__
#define KernelNew KernelNewLinked  // so that the two programs' tests have names of their own
#endif

enum : std::uint8_t { made, ended, wrong, nulls, counts };
__device__ unsigned* tally;

struct plain : vramkit::kernel_allocated {
  int value;
};
static_assert(sizeof(plain) == sizeof(int));

struct shape : vramkit::kernel_allocated {
  __device__ shape() { atomicAdd(&tally[made], 1); }
  shape(const shape&) = delete;
  shape& operator=(const shape&) = delete;
  __device__ virtual ~shape() { atomicAdd(&tally[ended], 1); }
};

/// It comes first in `wide`, so that a pointer to the shape is not one to the block.
struct marked {
  __device__ virtual ~marked() { mark = 1; }
  std::uint64_t mark = 0;
};

struct alignas(256) wide : marked, shape {};  // NOLINT(misc-multiple-inheritance): as users may

#ifdef __CUDACC_RDC__
using narrow_element = shape;
using wide_element = wide;
#else
// Here, nvcc before 13.1 miscompiles `delete[]` of any type whose destructor is virtual.
template <std::size_t Alignment>
struct alignas(Alignment) element final : vramkit::kernel_allocated {
  __device__ element() { atomicAdd(&tally[made], 1); }
  element(const element&) = delete;
  element& operator=(const element&) = delete;
  __device__ ~element() { atomicAdd(&tally[ended], 1); }
  __device__ virtual void polymorphic() {}
};
using narrow_element = element<8>;
using wide_element = element<256>;
#endif

template <class T>
__device__ T* checked(T* object) {
  atomicAdd(&tally[nulls], object == nullptr ? 1 : 0);
  atomicAdd(&tally[wrong], reinterpret_cast<std::uintptr_t>(object) % alignof(T) != 0 ? 1 : 0);
  return object;
}

constexpr unsigned threads = 256;
constexpr unsigned shapes_each = 1 + 3 + 1 + 2;
constexpr unsigned requests_each = 7;

__global__ void set_tally(unsigned* to) { tally = to; }

__global__ void make_and_end(unsigned none) {
  delete checked(new shape);
  delete[] checked(new narrow_element[3]);
  delete static_cast<shape*>(checked(new wide));
  delete[] checked(new wide_element[2]);
  delete[] checked(new plain[none]);
  vramkit::delete_array(checked(vramkit::new_array<double>(100)));
  vramkit::delete_array(checked(vramkit::new_array<double>(none)));
}

class KernelNew : public testing::Test {
 protected:
  KernelNew() { set_tally<<<1, 1, 0, stream>>>(results.data()); }

  vramkit::stream stream;
  vramkit::device_buffer<unsigned> results =
      vramkit::device_buffer<unsigned>::from_host(std::vector<unsigned>(counts), stream);
};

TEST_F(KernelNew, MakesAndEndsEveryKindOfType) {
  vramkit::kernel_allocator allocator;
  vramkit::install_kernel_allocator(allocator, stream);
  make_and_end<<<1, threads, 0, stream>>>(0);
  EXPECT_THAT(results.to_host(), ElementsAre(threads * shapes_each, threads * shapes_each, 0, 0));
  const vramkit::kernel_allocator_failures failures = allocator.failures(stream);
  EXPECT_EQ(failures.total() + failures.rejected_frees, 0U);
  allocator.trim();
  EXPECT_EQ(allocator.held_bytes(), 2_MiB);
}

TEST_F(KernelNew, GivesNullAndRunsNoConstructorWhereThereIsNoRoom) {
  vramkit::kernel_allocator_options options;
  options.grows = false;
  vramkit::kernel_allocator allocator{vramkit::default_pool(), options};
  allocator.trim();
  vramkit::install_kernel_allocator(allocator, stream);
  make_and_end<<<1, threads, 0, stream>>>(0);
  EXPECT_THAT(results.to_host(), ElementsAre(0, 0, 0, threads * requests_each));
  EXPECT_EQ(allocator.failures(stream).growth_is_off, threads * requests_each);
}

TEST_F(KernelNew, AnotherFileIsServedOrNamed) {
  const vramkit::kernel_allocator allocator;
  vramkit::install_kernel_allocator(allocator, stream);
  launch_in_other_file(threads, results.data(), stream);
  const vramkit::kernel_allocator_failures failures = allocator.failures(stream);
#ifdef __CUDACC_RDC__
  EXPECT_EQ(results.to_host()[0], threads);
  EXPECT_EQ(failures.total(), 0U);
#else
  EXPECT_EQ(results.to_host()[0], 0U);
  EXPECT_EQ(failures.not_installed, threads);
  EXPECT_THAT(failures.file_with_none_installed, testing::HasSubstr("other_file"));
#endif
}

/// It has a constructor and no destructor, so its arrays have no count ahead of them.
struct twin : vramkit::kernel_allocated {
  std::uint64_t first = 77;
  std::uint64_t last = 77;
};

__global__ void make_neighbours(twin** pairs) { pairs[threadIdx.x] = new twin[2]; }

__global__ void check_neighbours(twin** pairs) {
  const twin* pair = pairs[threadIdx.x];
  atomicAdd(&tally[pair[0].first == 77 && pair[1].last == 77 ? made : wrong], 1);
  delete[] pair;
}

TEST_F(KernelNew, AnArrayLeavesItsNeighboursAlone) {
  const vramkit::kernel_allocator allocator;
  vramkit::install_kernel_allocator(allocator, stream);
  vramkit::device_buffer<twin*> pairs(threads, stream);
  make_neighbours<<<1, threads, 0, stream>>>(pairs.data());
  check_neighbours<<<1, threads, 0, stream>>>(pairs.data());
  EXPECT_THAT(results.to_host(), ElementsAre(threads, 0, 0, 0));
}

TEST_F(KernelNew, TheHostCanStillMakeSuchATypeOnItsHeapOrInPlace) {
  const auto owned = std::make_unique<plain>();
  EXPECT_EQ(new (owned.get()) plain, owned.get());
}

}  // namespace
