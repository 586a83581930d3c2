#pragma once

#include <vramkit/detail/kernel/free_chunks.hpp>

VRAMKIT_NAMESPACE_BEGIN
namespace detail::kernel {

/// A chunk's state word: a tag below, and above it a signed count of freed blocks.
///
/// A thread that found a slab in a set may arrive after the chunk has changed hands. It debits the
/// count blindly, learns from the tag that it came too late, and credits it again. So the word is
/// never overwritten, and a debit can only make the count too low, for a moment.
struct chunk_state {
  /// Tags: 0 for free chunks and a large block's later ones, then the classes, then large blocks.
  VRAMKIT_ANYWHERE static constexpr word slab_tag(unsigned size_class) { return size_class + 1; }
  VRAMKIT_ANYWHERE static constexpr word large_tag(unsigned chunks) { return class_count + chunks; }
  VRAMKIT_ANYWHERE static constexpr word credit(unsigned blocks) { return word{blocks} << 32U; }

  VRAMKIT_ANYWHERE unsigned tag() const { return static_cast<unsigned>(bits); }
  VRAMKIT_ANYWHERE int freed() const { return static_cast<int>(bits >> 32U); }
  VRAMKIT_ANYWHERE bool is_slab() const { return size_class() < class_count; }
  VRAMKIT_ANYWHERE bool is_large() const { return tag() > class_count; }
  VRAMKIT_ANYWHERE unsigned size_class() const { return tag() - 1; }
  VRAMKIT_ANYWHERE unsigned large_chunks() const { return tag() - class_count; }

  word bits;
};

VRAMKIT_ANYWHERE inline word& state_of(heap_records& all, unsigned chunk) {
  return region_at(all, chunk / region_chunks).states[chunk % region_chunks];
}

/// Blocks for the threads of one group, by rank. Without a mask they are consecutive, and may go
/// on into the following slabs.
struct batch {
  unsigned chunk = 0;
  unsigned first_block = 0;
  unsigned count = 0;
  failure cause = failure::none;
  word mask = 0;

  VRAMKIT_ANYWHERE word offset_of(unsigned rank, unsigned size_class) const {
    const unsigned block = first_block + (mask == 0 ? rank : nth_one(mask, rank));
    const unsigned per_slab = blocks_per_slab(size_class);
    const unsigned within = block % per_slab * class_bytes(size_class);
    return word{chunk + block / per_slab} * chunk_bytes + within;
  }
};

/// One chunk as a slab. It opens with every block counted as live, since a cursor hands them out
/// in order, and it becomes a free chunk again the moment that all are freed.
///
/// A free sets its bit and then credits the count; a reuse debits the count and then clears bits.
class slab {
 public:
  VRAMKIT_ANYWHERE slab(heap_records& all, unsigned chunk) : all_{&all}, chunk_{chunk} {}

  VRAMKIT_ANYWHERE word& state() const { return state_of(*all_, chunk_); }

  VRAMKIT_ANYWHERE void open(unsigned size_class, unsigned words) const {
#ifdef __CUDA_ARCH__
#pragma unroll 1  // or every kernel takes four more registers
#endif
    for (unsigned index = 0; index < words; ++index) {
      store(freed_word(index), 0);
    }
    store(touched(), 0);
    add(state(), chunk_state::slab_tag(size_class));
  }

  /// False if it was marked already.
  VRAMKIT_ANYWHERE bool mark_freed(unsigned block) const {
    const word mine = bit(block % word_bits);
    return (mark(block / word_bits, mine) & mine) == 0;
  }

  /// Frees the blocks from `first` on, which were never handed out.
  VRAMKIT_ANYWHERE void free_from(unsigned first, unsigned per_slab) const {
    for (unsigned block = first; block < per_slab; block += word_bits - block % word_bits) {
      mark(block / word_bits, low_bits(per_slab - block) << (block % word_bits));
    }
    credit(per_slab - first);
  }

  VRAMKIT_ANYWHERE void credit(unsigned blocks) const {
    const chunk_state before{fetch_add<release>(state(), chunk_state::credit(blocks))};
    const chunk_state after{before.bits + chunk_state::credit(blocks)};
    if (!before.is_slab()) {
      return;
    }
    const chunk_set listed{*all_, before.size_class()};
    const bool is_empty = after.freed() == static_cast<int>(blocks_per_slab(before.size_class()));
    if (is_empty && replace(state(), after.bits, 0)) {
      if (before.freed() > 0) {
        listed.erase(region_index(), member());
      }
      free_chunks{*all_}.give({chunk_, 1});
    } else if (before.freed() <= 0 && after.freed() > 0) {
      listed.insert(region_index(), member());
    }
  }

  /// Secures up to `wanted` freed blocks for `collect`, and says how many.
  VRAMKIT_ANYWHERE unsigned debit(unsigned size_class, unsigned wanted) const {
    const chunk_state before{fetch_add<acquire>(state(), -chunk_state::credit(wanted))};
    const unsigned there = freed_of(before, size_class);
    if (there < wanted) {
      credit(wanted - there);
    }
    if (there <= wanted) {
      unlist(size_class);
    }
    return lesser(there, wanted);
  }

  /// Takes some of the `owed` blocks. None if rivals were ahead at every word.
  VRAMKIT_ANYWHERE batch collect(unsigned size_class, unsigned owed, dice& random) const {
    const unsigned words = divide_up(blocks_per_slab(size_class), word_bits);
    const unsigned start = random.below(words);
    for (word left = words == 1 ? 1 : load(touched()); left != 0;) {
      const unsigned index = trailing_zeros(left >> start != 0 ? left >> start << start : left);
      left &= ~bit(index);
      for (word bits = load(freed_word(index)); bits != 0;) {
        const word aim = owed < count_ones(bits) ? bits & low_bits(nth_one(bits, owed)) : bits;
        bits = fetch_and<acquire>(freed_word(index), ~aim);
        if (const word won = bits & aim) {
          return {chunk_, index * word_bits, count_ones(won), failure::none, won};
        }
      }
    }
    return {};
  }

 private:
  VRAMKIT_ANYWHERE static unsigned freed_of(chunk_state state, unsigned size_class) {
    const bool has_some = state.size_class() == size_class && state.freed() > 0;
    return has_some ? static_cast<unsigned>(state.freed()) : 0;
  }

  /// Returns what the word had before.
  VRAMKIT_ANYWHERE word mark(unsigned index, word blocks) const {
    const word before = fetch_or<release>(freed_word(index), blocks);
    if (before == 0) {
      fetch_or(touched(), bit(index));
    }
    return before;
  }

  VRAMKIT_ANYWHERE void unlist(unsigned size_class) const {
    const chunk_set listed{*all_, size_class};
    listed.erase(region_index(), member());
    if (freed_of({load(state())}, size_class) > 0) {
      listed.insert(region_index(), member());
    }
  }

  VRAMKIT_ANYWHERE unsigned region_index() const { return chunk_ / region_chunks; }
  VRAMKIT_ANYWHERE word member() const { return bit(chunk_ % region_chunks); }
  VRAMKIT_ANYWHERE word& touched() const {
    return region_at(*all_, region_index()).touched[chunk_ % region_chunks];
  }
  VRAMKIT_ANYWHERE word& freed_word(unsigned index) const {
    return region_at(*all_, region_index()).freed[index][chunk_ % region_chunks];
  }

  heap_records* all_;
  unsigned chunk_;
};

}  // namespace detail::kernel
VRAMKIT_NAMESPACE_END
