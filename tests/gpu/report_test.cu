// No kernel here may use malloc, assert or printf: one would add to the row at any kernel's launch.

#include <support/nvidia_smi.hpp>
#include <support/report_script.hpp>
#include <vramkit/detail/ledger/borrowed_context.hpp>

#include <cuda_runtime.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <iostream>
#include <thread>
#include <vector>

namespace {

using namespace vramkit::literals;
using vramkit_test::nvidia_smi_card_mib;
using vramkit_test::nvidia_smi_process_mib;
using vramkit_test::unattributed_watch;

constexpr std::ptrdiff_t kernel_code_bytes = 4_MiB;
constexpr unsigned frame_words = 4096;

__global__ void use_large_frame(unsigned* result, unsigned stride) {
  volatile unsigned frame[frame_words];  // NOLINT(modernize-avoid-c-arrays)
  for (unsigned i = 0; i < frame_words; ++i) {
    frame[i * stride % frame_words] = i;
  }
  *result = frame[stride];
}

__global__ void wait_for_flag(const volatile int* flag) {
  constexpr long long about_ten_seconds = 20'000'000'000;
  const long long start = clock64();
  while (*flag == 0 && clock64() - start < about_ten_seconds) {
  }
}

std::size_t whole_mib(std::size_t bytes) { return (bytes + 1_MiB - 1) / 1_MiB; }

TEST(Report, UnattributedMovesOnlyWithForeignMemory) {
  auto scratch = vramkit::pool::create();
  const vramkit::stream stream;
  auto* result = static_cast<unsigned*>(scratch.allocate(stream, sizeof(unsigned)));
  unattributed_watch watch;
  EXPECT_EQ(watch.last().unattributed_bytes, 0) << watch.last();
  EXPECT_GT(watch.last().context_bytes.value_or(0), 0U) << watch.last();

  vramkit_test::run_report_script(watch, [&](int step) {
    if (step == 2000) {
      const std::size_t stacks = watch.last().stack_bytes.value_or(0);
      use_large_frame<<<1, 1, 0, stream>>>(result, 3);
      ASSERT_EQ(cudaGetLastError(), cudaSuccess);
      stream.synchronize();
      watch.expect_move(0, "a kernel with a large frame", kernel_code_bytes);
      EXPECT_GT(watch.last().stack_bytes.value_or(0), 8 * stacks) << watch.last();
    }
    if (step % 750 == 0) {
      EXPECT_EQ(whole_mib(watch.last().process_bytes.value_or(0)), nvidia_smi_process_mib())
          << watch.last();
    }
    if (step == 3000) {
      std::cout << watch.last();
    }
  });
  watch.expect_move(0, "destroying the pools");

  void* foreign = nullptr;
  ASSERT_EQ(cudaMalloc(&foreign, 100_MiB), cudaSuccess);
  watch.expect_move(100_MiB, "a foreign cudaMalloc");
  EXPECT_EQ(whole_mib(watch.last().process_bytes.value_or(0)), nvidia_smi_process_mib());
  ASSERT_EQ(cudaFree(foreign), cudaSuccess);
  watch.expect_move(-std::ptrdiff_t{100_MiB}, "a foreign cudaFree");
  scratch.deallocate(stream, result, sizeof(unsigned));
}

TEST(Report, CardFiguresAreThoseOfNvidiaSmi) {
  const vramkit::memory_report report = vramkit::report();
  EXPECT_FALSE(report.process_bytes) << report;
  EXPECT_FALSE(vramkit::detail::primary_context_exists(0));
  ASSERT_EQ(report.card.source, vramkit::card_source::nvml) << report;
  const auto expect_close = [&](std::size_t bytes, const char* field, double mib) {
    EXPECT_NEAR(static_cast<double>(bytes) / 1_MiB, static_cast<double>(nvidia_smi_card_mib(field)),
                mib)
        << field << '\n'
        << report;
  };
  expect_close(report.card.total_bytes, "memory.total", 1);
  expect_close(report.card.reserved_bytes.value(), "memory.reserved", 1);
  expect_close(report.card.used_bytes.value(), "memory.used", 1);
}

TEST(Report, TheDriversOwnPoolsHaveTheirLines) {
  ASSERT_EQ(cudaFree(nullptr), cudaSuccess);
  const vramkit::stream stream;
  unattributed_watch watch;
  EXPECT_FALSE(watch.last().context_bytes) << watch.last();
  EXPECT_GT(watch.last().preexisting_bytes.value_or(0), 0U) << watch.last();

  constexpr std::ptrdiff_t bookkeeping = 8_MiB;
  void* block = nullptr;
  ASSERT_EQ(cudaMallocAsync(&block, 128_MiB, stream), cudaSuccess);
  stream.synchronize();
  watch.expect_move(0, "cudaMallocAsync", bookkeeping);
  EXPECT_GE(watch.last().async_pool_bytes.value_or(0), 128_MiB) << watch.last();

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
  ASSERT_EQ(cudaMallocAsync(&block, 256_MiB, stream), cudaSuccess);
  ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  ASSERT_EQ(cudaGraphInstantiate(&executable, graph, 0), cudaSuccess);
  ASSERT_EQ(cudaGraphLaunch(executable, stream), cudaSuccess);
  stream.synchronize();
  watch.expect_move(0, "a graph that allocates", bookkeeping);
  EXPECT_GE(watch.last().graph_node_bytes.value_or(0), 256_MiB) << watch.last();
}

TEST(Report, WaitsForNoKernelAndSparesACapture) {
  int* flag = nullptr;
  ASSERT_EQ(cudaMallocHost(&flag, sizeof(int)), cudaSuccess);
  *flag = 0;
  cudaStream_t busy = nullptr;
  cudaStream_t capturing = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&busy, cudaStreamNonBlocking), cudaSuccess);
  ASSERT_EQ(cudaStreamCreate(&capturing), cudaSuccess);
  wait_for_flag<<<1, 1, 0, busy>>>(flag);
  ASSERT_EQ(cudaStreamBeginCapture(capturing, cudaStreamCaptureModeGlobal), cudaSuccess);
  wait_for_flag<<<1, 1, 0, capturing>>>(flag);

  vramkit::memory_report first;  // the one that has to find the row
  std::thread{[&] { first = vramkit::report(); }}.join();
  const vramkit::memory_report second = vramkit::report();

  cudaGraph_t graph = nullptr;
  EXPECT_EQ(cudaStreamEndCapture(capturing, &graph), cudaSuccess);
  EXPECT_EQ(cudaStreamQuery(busy), cudaErrorNotReady);
  *static_cast<volatile int*>(flag) = 1;
  EXPECT_EQ(cudaStreamSynchronize(busy), cudaSuccess);
  EXPECT_EQ(first.unattributed_bytes, 0) << first;
  EXPECT_EQ(second.unattributed_bytes, 0) << second;
}

template <class Body>
pid_t start_process(Body body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    try {
      body();
    } catch (const std::exception& failure) {
      ADD_FAILURE() << failure.what();
    }
    std::cout.flush();
    std::_Exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
  }
  return child;
}

TEST(Report, ProcessesThatStartTogetherFindTheirRowsBesideABusyNeighbour) {
  std::array<int, 2> ready{};
  ASSERT_EQ(pipe(ready.data()), 0);
  const pid_t neighbour = start_process([&] {
    ASSERT_EQ(cudaFree(nullptr), cudaSuccess);
    close(ready[1]);
    for (std::size_t i = 0;; ++i) {
      void* block = nullptr;
      ASSERT_EQ(cudaMalloc(&block, (1 + i % 3) * 2_MiB), cudaSuccess);
      ASSERT_EQ(cudaFree(block), cudaSuccess);
    }
  });
  ASSERT_GT(neighbour, 0);
  close(ready[1]);
  char nothing = 0;
  EXPECT_EQ(read(ready[0], &nothing, 1), 0);

  std::vector<pid_t> children;
  for (std::size_t i = 1; i <= 3; ++i) {
    children.push_back(start_process([i] {
      auto pool = vramkit::pool::create();
      unattributed_watch watch;
      EXPECT_NE(pool.allocate(cudaStreamLegacy, i * 256_MiB), nullptr);
      // With a stranger's row, the pool's pages would make this negative.
      watch.expect_move(0, "allocating", 2_MiB);
    }));
  }
  for (const pid_t child : children) {
    int status = -1;
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  }
  EXPECT_EQ(waitpid(neighbour, nullptr, WNOHANG), 0) << "the neighbour stopped early";
  kill(neighbour, SIGKILL);
  waitpid(neighbour, nullptr, 0);
}

}  // namespace
