#pragma once

#include <vramkit/detail/kernel/chunk_set.hpp>

VRAMKIT_NAMESPACE_BEGIN
namespace detail::kernel {

/// The first stretch of set bits, cut to at most `most` of them. `bits` is not 0.
VRAMKIT_ANYWHERE inline word lowest_stretch(word bits, unsigned most) {
  const unsigned start = trailing_zeros(bits);
  return low_bits(lesser(most, trailing_zeros(~(bits >> start)))) << start;
}

/// The bits at which `length` set bits begin.
VRAMKIT_ANYWHERE inline word stretch_starts(word bits, unsigned length) {
  for (unsigned covered = 1; covered < length;) {
    const unsigned step = lesser(covered, length - covered);
    bits &= bits >> step;
    covered += step;
  }
  return bits;
}

/// Where a thread looks for free chunks.
struct whereabouts {
  static constexpr unsigned nowhere = ~0U;

  /// Among how many places to choose. It rises as the thread loses races.
  unsigned spread = 1;
  /// A region to try first.
  unsigned region = nowhere;
};

/// The chunks that are backed and in no use. Low ones go first, so that high pages can be trimmed.
class free_chunks {
 public:
  struct claim {
    chunk_run run;
    /// There was room, but another thread was quicker.
    bool contested = false;
  };

  VRAMKIT_ANYWHERE explicit free_chunks(heap_records& all) : all_{&all}, set_{all, free_set} {}

  VRAMKIT_ANYWHERE void give(chunk_run run) const {
    tally(run.count);
    insert(run);
  }

  /// From one chunk up to `wanted()`, which is asked as late as possible.
  template <class Wanted>
  VRAMKIT_ANYWHERE claim take_some(const Wanted& wanted, dice& random, whereabouts where) const {
    chunk_set::leaf found{where.region,
                          where.region == whereabouts::nowhere ? 0 : set_.members(where.region)};
    if (found.bits == 0) {
      found = set_.pick(random, where.spread);
    }
    if (found.bits == 0) {
      return {};
    }
    const word aim = lowest_stretch(found.bits, wanted());
    const word won = set_.erase(found.region, aim) & aim;
    if (won == 0) {
      return {{}, true};
    }
    const word kept = lowest_stretch(won, region_chunks);
    if (kept != won) {
      set_.insert(found.region, won & ~kept);
    }
    tally(-word{count_ones(kept)});
    return {{found.region * region_chunks + trailing_zeros(kept), count_ones(kept)}};
  }

  VRAMKIT_ANYWHERE claim take_adjacent(unsigned count, dice& random, unsigned spread) const {
    const unsigned end = static_cast<unsigned>(load<acquire>(all_->region_count)) * region_chunks;
    unsigned first = find(0, end, count);
    if (first == end) {
      return {};
    }
    // Rivals step aside by whole blocks, so that the gaps between them stay usable.
    if (const unsigned steps = random.below(lesser(spread, (end - first) / count))) {
      const unsigned other = find(first + steps * count, end, count);
      first = other == end ? first : other;
    }
    return take({first, count}) ? claim{{first, count}} : claim{{}, true};
  }

  /// All of the run or none.
  VRAMKIT_ANYWHERE bool take(chunk_run run) const {
    for (unsigned done = 0; done < run.count;) {
      const chunk_set::leaf part = part_of(run, done);
      const word won = set_.erase(part.region, part.bits) & part.bits;
      if (won != part.bits) {
        if (won != 0) {
          set_.insert(part.region, won);
        }
        insert({run.first, done});
        return false;
      }
      done += count_ones(won);
    }
    tally(-word{run.count});
    return true;
  }

  /// Exact only while nothing changes.
  VRAMKIT_ANYWHERE std::int64_t count() const {
    word sum = 0;
    for (const lone_word& part : all_->tallies) {
      sum += load(part.value);
    }
    return static_cast<std::int64_t>(sum);
  }

  /// How many adjacent chunks are free just below `end`, counting no further than `most`.
  VRAMKIT_ANYWHERE unsigned count_below(unsigned end, unsigned most) const {
    unsigned found = 0;
    while (found < lesser(most, end)) {
      const unsigned last = end - found - 1;
      const unsigned above = word_bits - 1 - last % region_chunks;
      const unsigned ones = leading_zeros(~(set_.members(last / region_chunks) << above));
      found += ones;
      if (ones + above < word_bits) {
        break;
      }
    }
    return lesser(found, most);
  }

 private:
  /// What lies in one region, of the run less its first `done` chunks.
  VRAMKIT_ANYWHERE static chunk_set::leaf part_of(chunk_run run, unsigned done) {
    const unsigned first = run.first + done;
    return {first / region_chunks, low_bits(run.count - done) << (first % region_chunks)};
  }

  VRAMKIT_ANYWHERE void insert(chunk_run run) const {
    for (unsigned done = 0; done < run.count;) {
      const chunk_set::leaf part = part_of(run, done);
      set_.insert(part.region, part.bits);
      done += count_ones(part.bits);
    }
  }

  VRAMKIT_ANYWHERE void tally(word change) const {
    add(all_->tallies[processor() % tally_count].value, change);
  }

  /// The first fit at or after `from`, or else `end`.
  VRAMKIT_ANYWHERE unsigned find(unsigned from, unsigned end, unsigned count) const {
    unsigned streak = 0;
    word allowed = ~low_bits(from % region_chunks);
    for (unsigned index = from / region_chunks; index < end / region_chunks; ++index) {
      word bits = 0;
      if (index % word_bits == 0 && set_.skips(index)) {
        index += word_bits - 1;
      } else {
        bits = set_.members(index) & allowed;
      }
      allowed = ~word{0};
      if (streak + trailing_zeros(~bits) >= count) {
        return index * region_chunks - streak;
      }
      if (const word starts = count < word_bits ? stretch_starts(bits, count) : 0) {
        return index * region_chunks + trailing_zeros(starts);
      }
      streak = ~bits == 0 ? streak + word_bits : leading_zeros(~bits);
    }
    return end;
  }

  heap_records* all_;
  chunk_set set_;
};

}  // namespace detail::kernel
VRAMKIT_NAMESPACE_END
