#include <support/child.hpp>
#include <support/operations.hpp>
#include <support/pool_inspector.hpp>
#include <vramkit/detail/report/ledgers.hpp>

#include <gmock/gmock.h>

#include <cstdlib>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

namespace {

using namespace vramkit::literals;
using vramkit::pool_backend;
using vramkit_test::must;
using vramkit_test::operation;
using vramkit_test::scene;

std::size_t counted_bytes() { return vramkit::detail::ledger_of(0).page_bytes(); }

void reset_device() { must(VRAMKIT_DRIVER(cuDevicePrimaryCtxReset_v2)(0)); }

/// `cause` is empty if it must succeed.
void expect_outcome(std::optional<vramkit::error_cause> cause, const operation& tried,
                    scene& made) {
  try {
    tried.run(made);
    EXPECT_FALSE(cause) << tried.name << " succeeded";
  } catch (const vramkit::error& failure) {
    EXPECT_EQ(failure.cause(), cause) << tried.name << ": " << failure.what();
  }
}

std::optional<vramkit::error_cause> outcome_after_reset(const operation& tried) {
  const bool uses_no_old_object = testing::Value(
      std::string{tried.name},
      testing::AnyOf("make a pool", "use a pool and drop it", "ask for the default pool",
                     "make a stream and wait for it", "trim pinned memory", "report", "measure",
                     "list the devices", "reserve the device heap"));
  return uses_no_old_object ? std::nullopt : std::optional{vramkit::error_cause::device_reset};
}

class DeviceReset : public testing::TestWithParam<pool_backend> {};

TEST_P(DeviceReset, OldObjectsSaySoAndEndQuietlyAndTheirMemoryReturns) {
  const std::vector<operation> operations = vramkit_test::all_operations();
  vramkit_test::use_device();
  testing::internal::CaptureStderr();
  {
    // A scene each, so that every operation is the first to meet the reset on its objects.
    std::vector<std::unique_ptr<scene>> scenes(operations.size() + 1);
    for (auto& made : scenes) {
      made = std::make_unique<scene>(GetParam());
      vramkit_test::discard(made->mirrored.read_on_device(made->plain.get()));
      made->on_own.declare_use(made->plain.get());
    }
    reset_device();
    vramkit_test::use_device();
    const auto fresh = vramkit::device_buffer<int>::filled(1_MiB, 6, nullptr);
    for (std::size_t i = 0; i < scenes.size(); ++i) {
      vramkit_test::discard(scenes[i]->plain.release());
      scenes[i]->plain = vramkit_test::make_plain_stream();
      if (i < operations.size()) {
        expect_outcome(outcome_after_reset(operations[i]), operations[i], *scenes[i]);
      }
      scenes[i].reset();
    }
    EXPECT_EQ(fresh.element(1_MiB - 1), 6);
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  vramkit::default_pool().synchronize_and_trim();
  EXPECT_EQ(counted_bytes(), 0U);
  EXPECT_EQ(vramkit::report().pinned_host.in_use_bytes, 0U);
  scene{GetParam()}.expect_intact();
}

TEST_P(DeviceReset, AFullPoolsPagesGoBackThoughItsBlocksAreNeverFreed) {
  vramkit::pool_options options;
  options.backend = GetParam();
  options.limit = 256_MiB;
  const auto old = vramkit::pool::create(options);
  vramkit::set_default_pool(old);
  const std::optional<std::size_t> before = vramkit::report().process_bytes;
  void* block = old.allocate(nullptr, 256_MiB);
  reset_device();

  EXPECT_THAT([&] { return old.allocate(nullptr, 100); },
              testing::ThrowsMessage<vramkit::error>(testing::HasSubstr("was reset")));
  EXPECT_EQ(old.stats().held_bytes, 0U);
  EXPECT_NE(vramkit::default_pool(), old);
  EXPECT_LT(vramkit::report().process_bytes.value(), before.value() + 64_MiB);
  const auto fresh = vramkit::device_buffer<char>::filled(256_MiB, 1, nullptr);
  old.deallocate(nullptr, block, 256_MiB);
  EXPECT_EQ(old.stats().rejected_frees, 0U);
  EXPECT_EQ(fresh.element(0), 1);
}

INSTANTIATE_TEST_SUITE_P(Backends, DeviceReset,
                         testing::Values(pool_backend::virtual_memory, pool_backend::segments));

TEST(Fork, TheChildNeitherCallsTheDriverNorWaitsForAnotherThreadsLocks) {
  vramkit_test::use_device();
  std::optional<scene> made{std::in_place};
  std::promise<void> locked;
  std::promise<void> forked;
  std::thread user{[&] {
    const auto& arenas = vramkit_test::pool_inspector::arenas(made->pool);
    const auto growth = vramkit::detail::ledger_of(0).lock_growth();
    arenas.for_each([](auto& arena) { arena.lock(); });
    locked.set_value();
    forked.get_future().wait();
    arenas.for_each([](auto& arena) { arena.unlock(); });
  }};
  locked.get_future().wait();
  const int status = vramkit_test::exit_status_of([&] {
    for (const operation& tried : vramkit_test::all_operations()) {
      expect_outcome(vramkit::error_cause::forked_child, tried, *made);
    }
    EXPECT_THROW(vramkit_test::discard(vramkit::scoped_tag{"late"}), vramkit::error);
    EXPECT_THROW(vramkit::set_default_pool(made->pool), vramkit::error);
    EXPECT_THROW(vramkit::trim_pinned_memory(), vramkit::error);
    vramkit_test::discard(made->plain.release());
    made.reset();
    return HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS;
  });
  forked.set_value();
  user.join();
  EXPECT_EQ(status, EXIT_SUCCESS);
  made->expect_intact();
}

/// A capture in the strictest mode on a thread of its own, which never uses the library.
class foreign_capture {
 public:
  explicit foreign_capture(unsigned flags) {
    must(VRAMKIT_DRIVER(cuDevicePrimaryCtxRetain)(&context_, 0));
    must(VRAMKIT_DRIVER(cuCtxSetCurrent)(context_));
    stream_ = vramkit_test::make_plain_stream(flags);
    survived_ = std::async(std::launch::async, [this] {
      must(VRAMKIT_DRIVER(cuCtxSetCurrent)(context_));
      vramkit_test::begin_capture(stream_.get());
      begun_.set_value();
      over_.get_future().wait();
      return vramkit_test::end_capture(stream_.get());
    });
    begun_.get_future().wait();
  }
  foreign_capture(const foreign_capture&) = delete;
  foreign_capture& operator=(const foreign_capture&) = delete;
  ~foreign_capture() {
    over_.set_value();
    EXPECT_TRUE(survived_.get()) << "the capture was ruined";
  }

 private:
  CUcontext context_ = nullptr;
  vramkit_test::plain_stream stream_{nullptr, nullptr};
  std::promise<void> begun_;
  std::promise<void> over_;
  std::future<bool> survived_;
};

class AnotherThreadsCapture
    : public testing::TestWithParam<std::tuple<pool_backend, CUstream_flags>> {};

TEST_P(AnotherThreadsCapture, SurvivesFirstUseAndEveryCallThatDoesNotWaitForTheContext) {
  const auto [backend, flags] = GetParam();
  std::optional<scene> made;
  {
    SCOPED_TRACE("first use");
    const foreign_capture capture{flags};
    made.emplace(backend);
  }
  for (const operation& tried : vramkit_test::all_operations()) {
    if (!tried.may_wait_for_context) {
      SCOPED_TRACE(tried.name);
      made->pool.synchronize_and_trim();
      const foreign_capture capture{flags};
      EXPECT_NO_THROW(tried.run(*made));
    }
  }
  made->expect_intact();
}

INSTANTIATE_TEST_SUITE_P(
    Kinds, AnotherThreadsCapture,
    testing::Combine(testing::Values(pool_backend::virtual_memory, pool_backend::segments),
                     testing::Values(CU_STREAM_NON_BLOCKING, CU_STREAM_DEFAULT)));

TEST(KernelAllocatorsStream, ThatHasBegunToCaptureIsRefusedAWaitAndKeepsItsCapture) {
  vramkit::kernel_allocator allocator;
  const vramkit::stream captured;
  allocator.declare_use(captured);
  vramkit_test::begin_capture(captured);
  EXPECT_THAT([&] { allocator.trim(); },
              testing::ThrowsMessage<vramkit::error>(testing::HasSubstr("graph capture")));
  EXPECT_TRUE(vramkit_test::end_capture(captured));
  EXPECT_GT(allocator.trim(), 0U);
}

TEST(Threads, WhatEndedThreadsFreedServesOthers) {
  vramkit::pool_options options;
  options.limit = 16_MiB;
  const auto pool = vramkit::pool::create(options);
  for (int round = 0; round < 40; ++round) {
    std::thread{[&] {
      thread_local vramkit::device_buffer<char> until_the_thread_ends;
      until_the_thread_ends = {2_MiB, CU_STREAM_PER_THREAD, pool};
      for (int i = 0; i < 100; ++i) {
        vramkit_test::discard(
            vramkit::device_buffer<char>::filled(512_KiB, 1, CU_STREAM_PER_THREAD, pool));
      }
    }}.join();
  }
  EXPECT_EQ(pool.stats().in_use_bytes, 0U);
  EXPECT_EQ(vramkit::device_buffer<char>::filled(16_MiB, 2, nullptr, pool).element(0), 2);
}

/// Made before anything has started the driver, and so destroyed after it has shut down.
struct {
  std::optional<vramkit::pool> older_pool;
  std::optional<scene> everything;
  vramkit::device_buffer<int> buffer;
  std::optional<vramkit::pool> newer_pool;
} globals;

[[noreturn]] void exit_with_objects_everywhere() {
  vramkit_test::use_device();
  thread_local vramkit::device_buffer<int> before_the_pool;
  vramkit::pool_options options;
  options.idle_time = std::chrono::milliseconds{4};
  static const auto pool = vramkit::pool::create(options);
  static const auto after_the_pool = vramkit::device_buffer<int>::filled(1_MiB, 1, nullptr, pool);
  static const scene in_a_static;
  thread_local const scene in_a_thread_local;
  before_the_pool = vramkit::device_buffer<int>::filled(100, 1, CU_STREAM_PER_THREAD, pool);
  globals.older_pool = vramkit::pool::create();
  globals.newer_pool = vramkit::pool::create();
  globals.buffer =
      vramkit::device_buffer<int>::filled(100, 1, vramkit::stream{}, *globals.newer_pool);
  globals.everything.emplace();
  // Only the library's own objects know when the driver has gone.
  vramkit_test::discard(globals.everything->plain.release());
  std::exit(EXIT_SUCCESS);  // NOLINT(concurrency-mt-unsafe)
}

TEST(ExitDeathTest, GlobalsStaticsAndThreadLocalsEndQuietlyInAnyOrder) {
  EXPECT_EXIT(exit_with_objects_everywhere(), testing::ExitedWithCode(0), testing::Eq(""));
}

}  // namespace
