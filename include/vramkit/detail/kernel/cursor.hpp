#pragma once

#include <vramkit/detail/kernel/slab.hpp>

VRAMKIT_NAMESPACE_BEGIN
namespace detail::kernel {

/// A run of new slabs and how many of its blocks are taken, in one word: a single addition both
/// takes blocks and says where they are, so nothing can change in between.
///
/// The group whose addition passes the run's end brings the next run. Later ones wait for it, and
/// their additions tell it how long that run should be.
struct cursor {
  static constexpr unsigned taken_bits = 28;
  static constexpr unsigned serial_bits = 6;
  static constexpr unsigned length_bits = 7;
  static_assert(taken_bits + serial_bits + length_bits + chunk_index_bits == word_bits);

  VRAMKIT_ANYWHERE unsigned taken() const { return field(0, taken_bits); }
  VRAMKIT_ANYWHERE unsigned serial() const { return field(taken_bits, serial_bits); }
  VRAMKIT_ANYWHERE unsigned slabs() const { return field(taken_bits + serial_bits, length_bits); }
  VRAMKIT_ANYWHERE unsigned first_chunk() const {
    return field(word_bits - chunk_index_bits, chunk_index_bits);
  }

  /// An empty run keeps the reason for it in place of its first chunk.
  VRAMKIT_ANYWHERE failure cause() const {
    return slabs() == 0 ? static_cast<failure>(first_chunk()) : failure::none;
  }

  VRAMKIT_ANYWHERE cursor followed_by(chunk_run run, failure cause, unsigned taken) const {
    const word first = run.count == 0 ? static_cast<unsigned>(cause) : run.first;
    const word next_serial = (serial() + 1) & low_bits(serial_bits);
    return {((first << length_bits | run.count) << serial_bits | next_serial) << taken_bits |
            taken};
  }

  VRAMKIT_ANYWHERE unsigned field(unsigned start, unsigned width) const {
    return static_cast<unsigned>((bits >> start) & low_bits(width));
  }

  word bits;
};

/// Frees the blocks that a cursor has not handed out yet.
VRAMKIT_ANYWHERE inline void drain_cursor(heap_records& all, unsigned index) {
  const unsigned per_slab = blocks_per_slab(index % class_count);
  const cursor seen{load(all.cursors[index])};
  const unsigned end = seen.slabs() * per_slab;
  if (seen.taken() >= end ||
      !replace(all.cursors[index], seen.bits, seen.bits + (end - seen.taken()))) {
    return;
  }
  for (unsigned block = seen.taken(); block < end; block += per_slab - block % per_slab) {
    slab{all, seen.first_chunk() + block / per_slab}.free_from(block % per_slab, per_slab);
  }
}

/// Lets any shard have the cursors' blocks, and makes slabs with no live block free chunks.
VRAMKIT_ANYWHERE inline void drain_cursors(heap_records& all) {
  for (unsigned first = 0; first < shard_count * class_count; first += word_bits) {
    for (word used = load(all.used_cursors[first / word_bits]); used != 0; used &= used - 1) {
      drain_cursor(all, first + trailing_zeros(used));
    }
  }
}

}  // namespace detail::kernel
VRAMKIT_NAMESPACE_END
