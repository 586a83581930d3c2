// The report's line for a heap that the program has set and taken by itself.

#include <vramkit/detail/ledger/heap_reservation.hpp>
#include <vramkit/device_heap.hpp>
#include <vramkit/measure.hpp>
#include <vramkit/report.hpp>
#include <vramkit/stream.hpp>
#include <vramkit_sim/sim.hpp>

#include <gmock/gmock.h>

#include <string>

namespace {

namespace sim = vramkit_sim;
namespace detail = vramkit::detail;
using namespace vramkit::literals;
using testing::Contains;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::IsEmpty;

/// The program creates its own context.
class HeapInference : public testing::Test {
 protected:
  HeapInference() {
    CUcontext context = nullptr;
    EXPECT_EQ(detail::cuda().primary_context_retain(&context, 0), CUDA_SUCCESS);
    EXPECT_EQ(detail::cuda().context_push(context), CUDA_SUCCESS);
  }

  static void set(std::size_t bytes) { ASSERT_EQ(detail::set_heap_limit(bytes), CUDA_SUCCESS); }

  static void allocate(std::size_t bytes) {
    CUdeviceptr block = 0;
    ASSERT_EQ(cuMemAlloc(&block, bytes), CUDA_SUCCESS);
  }

  /// That takes the support for `malloc`, but not yet the heap.
  static void load_a_kernel_with_malloc() {
    CUmodule module = nullptr;
    ASSERT_EQ(cuModuleLoadData(&module, detail::heap_commit_ptx), CUDA_SUCCESS);
  }

  static void expect_heap_only_after_a_launch(std::size_t bytes) {
    expect_heap(0);
    detail::launch_heap_commit();
    const vramkit::memory_report report = expect_heap(bytes);
    EXPECT_LE(report.unattributed_bytes, std::ptrdiff_t{2_MiB}) << report;
    EXPECT_GE(report.measured.back().bytes, std::ptrdiff_t{138_MiB}) << report;
  }

  static vramkit::memory_report expect_heap(std::size_t bytes) {
    const std::uint64_t settings = sim::calls("cuCtxSetLimit");
    vramkit::memory_report report = vramkit::report();
    EXPECT_EQ(sim::calls("cuCtxSetLimit"), settings);
    EXPECT_EQ(report.heap_bytes, bytes);
    EXPECT_EQ(report.heap_is_inferred, bytes != 0);
    EXPECT_EQ(detail::unexplained_bytes(report, 0), report.unattributed_bytes);
    return report;
  }
};

TEST_F(HeapInference, ASizeThatIsSetIsANoteUntilAKernelTakesIt) {
  set(512_MiB);
  EXPECT_THAT(expect_heap(0).notes, Contains(HasSubstr("set to 512.0 MiB")));
  detail::launch_heap_commit();
  const vramkit::memory_report report = expect_heap(512_MiB);
  EXPECT_THAT(report.notes, IsEmpty());
  EXPECT_LE(report.unattributed_bytes, std::ptrdiff_t{2_MiB});
  EXPECT_THAT(testing::PrintToString(report),
              ContainsRegex("512.00  inferred  in-kernel heap\n +140.00  inferred  support for"));
}

TEST_F(HeapInference, FindsOneThatWasTakenBeforeTheFirstLook) {
  set(100_MiB);
  detail::launch_heap_commit();
  allocate(1_GiB);
  EXPECT_LE(expect_heap(100_MiB).preexisting_bytes, 1_GiB + 256_MiB);
}

TEST_F(HeapInference, DoesNotTakeTheContextForASmallHeap) {
  set(100_MiB);
  expect_heap(0);
}

TEST_F(HeapInference, FindsOneThatWasTakenDuringAMeasurement) {
  set(64_MiB);
  vramkit::measure("kernels", detail::launch_heap_commit);
  EXPECT_LE(expect_heap(64_MiB).measured.at(0).bytes, std::ptrdiff_t{2_MiB});
}

TEST_F(HeapInference, LeavesAMeasuredLineThatMayBeSomethingElse) {
  set(64_MiB);
  for (const std::size_t bytes : {192_MiB, 1_GiB}) {
    vramkit::measure(std::to_string(bytes), [&] { allocate(bytes); });
    const vramkit::memory_report report = expect_heap(0);
    EXPECT_EQ(report.measured.back().bytes, static_cast<std::ptrdiff_t>(bytes));
    EXPECT_THAT(report.notes, Contains(HasSubstr("may be part of a measured line")));
  }
}

TEST_F(HeapInference, LeavesAMeasuredLineOfJustItsSize) {
  set(512_MiB);
  load_a_kernel_with_malloc();
  vramkit::measure("weights", [] { allocate(512_MiB); });
  EXPECT_EQ(expect_heap(0).measured.at(0).bytes, std::ptrdiff_t{512_MiB});
}

TEST_F(HeapInference, FindsTheDefaultOneBesideEarlierMemory) {
  allocate(100_MiB);
  expect_heap_only_after_a_launch(8_MiB);
}

TEST_F(HeapInference, FindsOneWhoseSupportAnEarlierAssertHadMostlyPaidFor) {
  set(512_MiB);
  CUmodule module = nullptr;
  const char* code = ".version 6.0 .target sm_50 .extern .func __assertfail(); .entry k() {ret;}";
  vramkit::measure("loading", [&] { ASSERT_EQ(cuModuleLoadData(&module, code), CUDA_SUCCESS); });
  expect_heap(0);
  detail::launch_heap_commit();
  expect_heap(512_MiB);
}

TEST_F(HeapInference, FindsOneWhoseSupportCameBeforeTheFirstLook) {
  set(512_MiB);
  load_a_kernel_with_malloc();
  expect_heap_only_after_a_launch(512_MiB);
}

TEST_F(HeapInference, FindsTheDefaultOneWhoseSupportCameBeforeTheFirstLook) {
  load_a_kernel_with_malloc();
  expect_heap_only_after_a_launch(8_MiB);
}

TEST_F(HeapInference, FindsOneWhoseSupportWasMeasured) {
  set(512_MiB);
  vramkit::measure("loading", load_a_kernel_with_malloc);
  expect_heap_only_after_a_launch(512_MiB);
}

TEST_F(HeapInference, DoesNotTakeTheSupportForASmallHeap) {
  set(64_MiB);
  expect_heap(0);
  load_a_kernel_with_malloc();
  expect_heap_only_after_a_launch(64_MiB);
}

TEST_F(HeapInference, FindsTheDefaultOne) {
  EXPECT_THAT(expect_heap(0).notes, IsEmpty());
  detail::launch_heap_commit();
  expect_heap(8_MiB);
}

TEST_F(HeapInference, FindsTheDefaultOneThatWasTakenBeforeTheFirstLook) {
  detail::launch_heap_commit();
  expect_heap(8_MiB);
}

TEST_F(HeapInference, DoesNotTakeOtherMemoryForTheDefaultOne) {
  expect_heap(0);
  for (const std::size_t bytes : {8_MiB, 120_MiB, 72_MiB, 1_GiB}) {
    allocate(bytes);
    expect_heap(0);
  }
}

TEST_F(HeapInference, SaysSoWhereThereIsNoRow) {
  sim::nvml_config without_rows;
  without_rows.row = sim::own_row::not_available;
  sim::configure_nvml(without_rows);
  set(512_MiB);
  detail::launch_heap_commit();
  EXPECT_THAT(expect_heap(0).notes, Contains(HasSubstr("no telling whether")));
}

TEST_F(HeapInference, AReservedOneIsCounted) {
  vramkit::reserve_device_heap(64_MiB);
  EXPECT_THAT(testing::PrintToString(vramkit::report()),
              ContainsRegex("64.00  counted   in-kernel heap\n +14..00  measured  support for"));
}

}  // namespace
