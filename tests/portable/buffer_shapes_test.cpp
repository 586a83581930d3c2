// The element types and shapes that CUDA programs keep in buffers.

#include <vramkit/vramkit.hpp>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <gmock/gmock.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <stdexcept>
#include <tuple>
#include <utility>
#include <vector>

namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using vramkit::pitched_buffer;

class BufferShape : public testing::Test {
 protected:
  /// Takes a value through every kind of buffer.
  template <class T>
  T round_trip(const T& value) {
    const auto x = vramkit::device_buffer<T>::filled(3, value, stream, pool);
    vramkit::growable_buffer<T> y(3, stream, pool);
    vramkit::pinned_buffer<T> staging(3);
    vramkit::copy(x, y);
    vramkit::copy(y, staging);
    const auto both = vramkit::mirrored_buffer<T>::from_host(staging, stream, pool);
    return vramkit::device_scalar<T>{both.to_host().at(2), stream, pool}.value();
  }

  vramkit::pool pool = vramkit::pool::create();
  vramkit::stream stream;
};

TEST_F(BufferShape, HoldsTypesThatAreBytesInAllButName) {
  const __half2 halves = round_trip(__floats2half2_rn(1.5F, -2.0F));
  EXPECT_THAT((std::array{__low2float(halves), __high2float(halves)}), ElementsAre(1.5F, -2.0F));
  const __nv_bfloat162 brains = round_trip(__floats2bfloat162_rn(1.5F, -2.0F));
  EXPECT_THAT((std::array{__low2float(brains), __high2float(brains)}), ElementsAre(1.5F, -2.0F));
  EXPECT_EQ(round_trip(std::pair{7, 0.5F}), (std::pair{7, 0.5F}));
  EXPECT_EQ(round_trip(std::tuple{1, 2, 3}), (std::tuple{1, 2, 3}));
}

TEST_F(BufferShape, AScalarIsOneValueOnAStream) {
  vramkit::device_scalar total{1.5, stream, pool};
  EXPECT_EQ(total.value(), 1.5);
  total.set_value(0.1);
  const vramkit::stream other{vramkit::stream_kind::non_blocking};
  total.set_stream(other);
  EXPECT_EQ(total.stream().get(), other.get());
  EXPECT_EQ(total.value(), 0.1);
  vramkit::fill_async(total.slice(), 2.0);
  EXPECT_EQ(total.value(), 2.0);
  EXPECT_EQ(total.pool().stats().in_use_bytes, sizeof(double));
}

TEST_F(BufferShape, EveryPitchedRowIsAlignedWhateverTheElementsSize) {
  const pitched_buffer<float> image(129, 3, stream, pool);
  EXPECT_EQ(image.pitch(), 256U);
  EXPECT_EQ(image.pitch_bytes(), 1024U);
  EXPECT_EQ(pitched_buffer<float>(128, 3, stream, pool).pitch(), 128U);
  const pitched_buffer<std::array<float, 3>> points(10, 3, stream, pool);
  EXPECT_EQ(points.pitch_bytes(), 1536U);
  const auto rows = points.view();
  ASSERT_EQ(rows.height(), 3U);
  for (std::size_t y = 0; y < rows.height(); ++y) {
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(rows[y].data()) % 512, 0U);
    EXPECT_EQ(rows[y].size(), 10U);
  }
}

TEST_F(BufferShape, PitchedRowsComeAndGoWithoutTheirPadding) {
  std::vector<int> values(6);
  std::iota(values.begin(), values.end(), 0);
  auto image = pitched_buffer<int>::from_host(values, 3, 2, stream, pool);
  EXPECT_EQ(image.to_host(), values);
  std::array<int, 3> row{};
  vramkit::copy(image.view()[1], row, stream);
  EXPECT_THAT(row, ElementsAre(3, 4, 5));
  vramkit::fill_async(image.rows(), 7);
  const pitched_buffer<int> moved = std::move(image);
  EXPECT_THAT(moved.to_host(), testing::AllOf(testing::SizeIs(6), Each(7)));
  EXPECT_TRUE(image.to_host().empty());  // NOLINT(*-use-after-move,*.Move): the state is promised
}

TEST_F(BufferShape, APitchedBufferIsCroppedClonedAndOverwritten) {
  auto image = pitched_buffer<int>::from_host(std::array{0, 1, 2, 3, 4, 5}, 3, 2, stream, pool);
  const pitched_buffer<int> before = image.clone();
  image.assign(std::array{5, 4, 3, 2, 1, 0});
  std::array<int, 4> corner{};
  vramkit::copy_2d(image.from(1, 0), corner, {2, 2, image.pitch()});
  EXPECT_THAT(corner, ElementsAre(4, 3, 1, 0));
  vramkit::copy(before.from(1, 1).slice(1, 1), vramkit::host_span<int>{corner.data(), 1});
  EXPECT_EQ(corner[0], 5);
  EXPECT_THAT([&] { return image.from(3, 0); },
              ThrowsMessage<std::out_of_range>(HasSubstr("outside 2 rows of 3")));
  EXPECT_THROW(image.assign(corner), std::invalid_argument);
}

TEST_F(BufferShape, ClearingKeepsTheBlock) {
  vramkit::device_buffer<int> values(100, stream, pool);
  values.clear();
  EXPECT_THAT((std::array{values.size(), values.capacity()}), ElementsAre(0U, 100U));
  vramkit::device_buffer<int>{}.clear();
}

TEST_F(BufferShape, APitchedBufferRefusesSizesThatDoNotAddUp) {
  EXPECT_THAT(
      [&] { return pitched_buffer<int>::from_host(std::vector<int>(7), 3, 2, stream, pool); },
      ThrowsMessage<std::invalid_argument>(HasSubstr("7 elements do not make 2 rows of 3")));
  EXPECT_THROW(pitched_buffer<int>(SIZE_MAX, 1, stream, pool), std::length_error);
  EXPECT_THROW(pitched_buffer<int>(1, SIZE_MAX / 64, stream, pool), std::length_error);
  EXPECT_EQ(pitched_buffer<int>(0, 5, stream, pool).height(), 0U);
  EXPECT_EQ(pitched_buffer<int>(5, 0, stream, pool).width(), 0U);
  EXPECT_EQ(pool.stats().live_blocks, 0U);
}

}  // namespace
