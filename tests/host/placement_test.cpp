#include <vramkit/detail/placement/block_table.hpp>
#include <vramkit/detail/placement/placement.hpp>

#include <support/rounds.hpp>

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <memory>
#include <random>
#include <stdexcept>
#include <vector>

namespace {

using namespace vramkit::literals;
using vramkit::detail::block_table;
using vramkit::detail::extent;
using vramkit::detail::granule_bytes;
using vramkit::detail::hole_list;
using vramkit::detail::placement;
using vramkit::detail::ticket_number;

constexpr std::uint64_t base = 1_GiB;

struct Placement : testing::Test {
  void add(std::uint64_t address, std::size_t bytes, hole_list& owner) {
    space.reserve(1);
    space.release(space.add_range(address, bytes), owner, 0);
  }

  extent* take(hole_list& owner, std::size_t bytes, std::size_t alignment = granule_bytes) {
    space.reserve(2);
    return space.take_fit(owner, bytes, alignment);
  }

  extent* release(extent* block, hole_list& owner) {
    return space.release(block, owner, owner.open_ticket());
  }

  placement space;
  hole_list& first = space.add_owner();
  hole_list& second = space.add_owner();
};

TEST_F(Placement, ReusesAHoleOfExactlyTheSizeAsked) {
  add(base, 1_GiB, first);
  constexpr std::size_t between_bins = 100_MiB + granule_bytes;
  extent* block = take(first, between_bins);
  ASSERT_NE(take(first, granule_bytes), nullptr);
  release(block, first);
  EXPECT_EQ(take(first, between_bins)->address, base);
}

TEST_F(Placement, MergesOnlyHolesOfOneOwner) {
  add(base, 3_MiB, first);
  const std::array blocks{take(first, 1_MiB), take(first, 1_MiB), take(first, 1_MiB)};
  release(blocks[0], first);
  release(blocks[2], second);
  EXPECT_EQ(release(blocks[1], first)->bytes(), 2_MiB);
  EXPECT_EQ(take(first, 3_MiB), nullptr);
}

TEST_F(Placement, NeverMergesRangesThatHappenToTouch) {
  add(base, 2_MiB, first);
  add(base + 2_MiB, 2_MiB, first);
  EXPECT_EQ(take(first, 3_MiB), nullptr);
}

TEST_F(Placement, HandlesTheLargestExtent) {
  add(base, vramkit::detail::max_extent_bytes, first);
  EXPECT_EQ(take(first, vramkit::detail::max_extent_bytes)->address, base);
  EXPECT_TRUE(first.empty());
}

TEST_F(Placement, CountsOnlyTheFreedPartOfAMergedHoleAsTail) {
  add(base, 1_GiB, first);
  release(take(first, 4_KiB), first);
  EXPECT_EQ(first.tail_bytes(), 4_KiB);
  ASSERT_NE(take(first, 4_KiB), nullptr);
  EXPECT_EQ(first.tail_bytes(), 0U);
}

TEST_F(Placement, ValidateNoticesABrokenHole) {
  add(base, 2_MiB, first);
  take(first, 1_MiB)->granules += 1;
  EXPECT_DEATH(validate(space), "starts where its neighbour ends");
}

// Keeps, for every granule, who freed it last and under which ticket.
class PlacementModel : public Placement {
 protected:
  static constexpr std::size_t total_bytes = 1_MiB;

  void allocate(hole_list& owner, std::size_t bytes, std::size_t alignment) {
    extent* block = take(owner, bytes, alignment);
    if (block == nullptr) {
      return;
    }
    ASSERT_EQ(block->bytes(), bytes);
    ASSERT_EQ(block->address % alignment, 0U);
    for_granules(*block, [&](granule& state, std::uint32_t) {
      ASSERT_EQ(state.owner, &owner);
      state.owner = nullptr;
    });
    live.push_back(block);
  }

  void free(std::size_t index, hole_list& owner) {
    std::swap(live[index], live.back());
    for_granules(*live.back(),
                 [&](granule& state, std::uint32_t) { state = {&owner, owner.open_ticket()}; });
    release(live.back(), owner);
    live.pop_back();
  }

  void expect_no_ticket_too_early(const hole_list& owner) {
    owner.for_each([&](const extent* hole) {
      for_granules(*hole, [&](const granule& state, std::uint32_t offset) {
        const bool beside_tail =
            owner.has_tail(*hole) &&
            (offset < hole->before_tail || offset >= hole->granules - hole->after_tail);
        ASSERT_EQ(state.owner, &owner);
        ASSERT_LE(state.ticket, hole->ticket - (beside_tail ? 1 : 0));
      });
    });
  }

  std::vector<extent*> live;

 private:
  struct granule {
    const hole_list* owner;
    ticket_number ticket;
  };

  template <class Visitor>
  void for_granules(const extent& stretch, const Visitor& visit) {
    for (std::uint32_t offset = 0; offset < stretch.granules; ++offset) {
      visit(granules_.at(((stretch.address - base) / granule_bytes) + offset), offset);
    }
  }

  std::vector<granule> granules_{total_bytes / granule_bytes, granule{&first, 0}};
};

TEST_F(PlacementModel, RandomUseKeepsEveryOwnerAndTicketRight) {
  add(base, total_bytes, first);
  std::mt19937_64 random{1};
  for (int step = 0; step < vramkit_test::rounds(20'000) && !HasFailure(); ++step) {
    hole_list& owner = random() % 4 == 0 ? second : first;
    if (const auto action = random() % 16; action == 0) {
      owner.close_ticket();
    } else if (action < 9 || live.empty()) {
      allocate(owner, (1 + (random() % 48)) * granule_bytes, std::size_t{1} << (random() % 13));
    } else {
      free(random() % live.size(), owner);
    }
    validate(space);
    expect_no_ticket_too_early(owner);
  }
  EXPECT_FALSE(live.empty());
}

TEST(BlockTable, FindsEachBlockAsItGrowsAndShrinks) {
  std::vector<extent> blocks(5000);
  block_table table;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    blocks[i].address = base + (i * 2_MiB);
    table.reserve_one();
    table.insert(&blocks[i]);
  }
  for (std::size_t i = 0; i < blocks.size(); i += 2) {
    table.remove(&blocks[i]);
  }
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    ASSERT_EQ(table.find(blocks[i].address), i % 2 == 0 ? nullptr : &blocks[i]);
    ASSERT_EQ(table.find(blocks[i].address + granule_bytes), nullptr);
  }
}

}  // namespace
