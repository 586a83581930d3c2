#include "../vramkit/torch_extension/segment_plan.hpp"

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

namespace {

using namespace vramkit_torch;

constexpr std::size_t mib = std::size_t{1} << 20U;

/// A positive step asks for that many MiB. Any other frees the request that many before the latest.
/// Each request's address is its number, from 1.
std::vector<past_request> requests(std::initializer_list<int> steps) {
  recent_requests made;
  std::size_t count = 0;
  for (const int step : steps) {
    if (step > 0) {
      made.add(++count, static_cast<std::size_t>(step) * mib);
    } else {
      made.end(count - 1 - static_cast<std::size_t>(-step));
    }
  }
  return made.list();
}

/// For 60 MiB, after a capture's first request of 20.
std::size_t second_segment_mib(std::initializer_list<int> warm_up) {
  const segment_plan plan{requests(warm_up), requests({20}), 60 * mib};
  return plan.best_segment_bytes({{{20 * mib, 1}}}) / mib;
}

TEST(SegmentPlan, ASegmentIsMadeForTheLargerBlockThatFollows) {
  const std::size_t planned = second_segment_mib({20, 60, 0, 80});
  EXPECT_GE(planned, 80U);
  EXPECT_LE(planned, 84U);
}

TEST(SegmentPlan, BlocksThatLiveTogetherGetNothingExtra) {
  EXPECT_EQ(second_segment_mib({20, 60, 80}), 60U);
  EXPECT_EQ(second_segment_mib({20, 60, 30, 30}), 60U);
}

TEST(SegmentPlan, ItRisksNoMoreThanTheRequest) {
  EXPECT_EQ(second_segment_mib({20, 60, 0, 122}), 60U);
}

TEST(SegmentPlan, ACaptureUnlikeItsWarmUpIsNotPlanned) {
  const auto follows = [](std::initializer_list<int> warm_up) {
    return segment_plan{requests(warm_up), requests({20}), 60 * mib}.follows_the_warm_up();
  };
  EXPECT_TRUE(follows({8, 20, 60, 0, 80}));
  EXPECT_FALSE(follows({22, 60, 0, 80}));
  EXPECT_FALSE(follows({20, 62, 0, 80}));
  EXPECT_FALSE(follows({}));
}

TEST(SegmentPlan, ItCountsOnWhatTheCaptureIsYetToFree) {
  const auto planned_mib = [](std::initializer_list<int> warm_up) {
    const segment_plan plan{requests(warm_up), requests({20, 40, 40}), 60 * mib};
    return plan.best_segment_bytes({{{20 * mib, 1}}, {{40 * mib, 2}, {40 * mib, 3}}}) / mib;
  };
  EXPECT_EQ(planned_mib({20, 40, 40, 60, 0, -1, -2, 80}), 60U);
  EXPECT_GE(planned_mib({20, 40, 40, 60, 0, -1, 80}), 80U);
}

TEST(SegmentPlan, SegmentsNeverJoin) {
  const segment_plan plan{requests({20, 40, 40, 60, 0, -1, -2, 80}), requests({20, 40, 40}),
                          60 * mib};
  EXPECT_GE(plan.best_segment_bytes({{{20 * mib, 1}}, {{40 * mib, 2}}, {{40 * mib, 3}}}), 80 * mib);
}

TEST(SegmentPlan, WhatComesAfterAllBlocksHaveGoneIsAnotherGraphs) {
  EXPECT_EQ(second_segment_mib({20, 60, 0, -1, 80}), 60U);
}

TEST(SegmentPlan, AWarmUpThatRanSeveralTimesCountsOnce) {
  // Each run's result lasts until the next run's end.
  const segment_plan plan{
      requests({20, 100, 0, 20, -2, 20, 100, 0, 20, -2, -3, 20, 100, 0, 20, -2, -3}),
      requests({20}), 100 * mib};
  EXPECT_EQ(plan.best_segment_bytes({{{20 * mib, 1}}}), 100 * mib);
}

TEST(SegmentPlan, WhatRepeatsMayAlsoBeLayersWhoseSecondUndoesTheSaving) {
  EXPECT_EQ(second_segment_mib({20, 60, 0, 100, -2}), 102U);
  EXPECT_EQ(second_segment_mib({20, 60, 0, 100, -2, 20, 60, 0, 100, -2, -3}), 60U);
}

TEST(SegmentPlan, NoLaterLayerMayUndoTheSavingEither) {
  // A layer's blocks last until their twins in the next layer have been made.
  const std::vector<std::size_t> layer{15 * mib, 43 * mib, 46 * mib, 190 * mib, 7 * mib};
  const auto planned_mib = [&](std::size_t layers) {
    recent_requests warm_up;
    for (std::size_t now = 0; now < layers * layer.size(); ++now) {
      const std::size_t made = warm_up.add(now + 1, layer[now % layer.size()]);
      if (now >= layer.size()) {
        warm_up.end(made - layer.size());
      }
    }
    const segment_plan plan{warm_up.list(), requests({15}), 43 * mib};
    return plan.best_segment_bytes({{{16 * mib, 1}}}) / mib;
  };
  EXPECT_EQ(planned_mib(2), 50U);
  EXPECT_EQ(planned_mib(4), 44U);
}

TEST(RecentRequests, AForgottenRequestsFreeEndsNoOther) {
  recent_requests made;
  const std::size_t first = made.add(1, mib);
  const std::size_t kept = [&] {
    while (made.list().front().address == 1) {
      made.add(2, mib);
    }
    return made.list().size();
  }();
  made.end(first);
  made.end(first + 1);
  const std::vector<past_request> listed = made.list();
  EXPECT_EQ(listed.front().ended_before, kept);
  EXPECT_GT(listed.back().ended_before, kept);
}

}  // namespace
