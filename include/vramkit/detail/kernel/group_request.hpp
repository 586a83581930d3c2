#pragma once

#include <vramkit/detail/kernel/chunk_supply.hpp>

VRAMKIT_NAMESPACE_BEGIN
namespace detail::kernel {

/// Finds blocks of one class for the threads of a warp that want it, a batch at a time. Freed
/// blocks go first, so that the heap does not creep; then the shard's cursor; and if that fails,
/// what was freed meanwhile or drained from other cursors.
class group_request {
 public:
  VRAMKIT_ANYWHERE group_request(const heap_view& heap, unsigned size_class)
      : heap_{heap}, class_{size_class} {}

  /// Call again, with the number still wanted, until all are served or a batch has a cause.
  VRAMKIT_ANYWHERE batch next(unsigned wanted) {
    if (cause_ != failure::none && !has_drained_) {
      drain();
    }
    batch found;
    if (misses_left_ > 0) {
      found = reuse(wanted);
    }
    if (misses_left_ == 0) {
      found = cause_ == failure::none ? take_new(wanted) : batch{0, 0, 0, cause_};
    }
    if (found.count == 0 && found.cause == failure::none && cause_ == failure::none &&
        limit_.passed(all())) {
      found.cause = failure::timed_out;
      if (owed_ > 0) {
        slab{all(), chunk_}.credit(owed_);
      }
    }
    if (found.cause != failure::none) {
      count_failures(all(), found.cause, wanted);
    }
    return found;
  }

  /// Call last, when no other thread waits for this one.
  VRAMKIT_ANYWHERE void finish() const {
    if (has_refilled_) {
      host_line{all(), *heap_.mail}.look_ahead();
    }
  }

 private:
  static constexpr unsigned first_misses = 8;
  /// Racing for freed blocks is slow, and saves nothing while most of the heap is free.
  static constexpr unsigned misses_with_room = 2;
  static constexpr unsigned last_misses = 256;
  /// Regions to choose among, for each other refill that is counted with this one.
  static constexpr unsigned spread_per_rival = 64;
  /// Each cursor pins slabs, so groups that take under half a slab share this few.
  static constexpr unsigned few_shards = 32;
  /// The longest run that is fetched with slabs that nobody waits for yet.
  static constexpr unsigned most_slabs_ahead = 32;

  VRAMKIT_ANYWHERE heap_records& all() const { return *heap_.records; }
  VRAMKIT_ANYWHERE word& refills() const {
    return all().refills[thread_block() % tally_count].value;
  }

  /// Here and not in the refill, where it would cost every kernel a dozen more registers.
  VRAMKIT_ANYWHERE void drain() {
    has_drained_ = true;
    drain_cursors(all());
    if (free_chunks{all()}.count() > 0) {
      cause_ = failure::none;
    }
  }

  VRAMKIT_ANYWHERE batch reuse(unsigned wanted) {
    if (owed_ == 0) {
      const chunk_set::leaf listed = chunk_set{all(), class_}.pick(random_, max_chunks);
      if (listed.bits == 0) {
        misses_left_ = 0;
        return {};
      }
      const unsigned choice = random_.below(count_ones(listed.bits));
      chunk_ = listed.region * region_chunks + nth_one(listed.bits, choice);
      owed_ = slab{all(), chunk_}.debit(class_, wanted);
    }
    const batch found = owed_ == 0 ? batch{} : slab{all(), chunk_}.collect(class_, owed_, random_);
    owed_ -= found.count;
    if (found.count == 0 && --misses_left_ == first_misses - misses_with_room && is_mostly_free()) {
      misses_left_ = 0;
    }
    if (misses_left_ == 0 && owed_ > 0) {
      slab{all(), chunk_}.credit(owed_);
      owed_ = 0;
    }
    return found;
  }

  VRAMKIT_ANYWHERE bool is_mostly_free() const {
    const auto backed = static_cast<std::int64_t>(load(all().growth.backed_chunks));
    return 2 * free_chunks{all()}.count() > backed;
  }

  VRAMKIT_ANYWHERE batch take_new(unsigned wanted) {
    const unsigned shards = 2 * wanted < blocks_per_slab(class_) ? few_shards : shard_count;
    const unsigned index = (processor() & (shards - 1)) * class_count + class_;
    word& shared = all().cursors[index];
    const cursor before{fetch_add<acquire>(shared, wanted)};
    const unsigned end = before.slabs() * blocks_per_slab(class_);
    batch found;
    // Refills come before waits: lanes of this warp may do both, and so may those they wait for.
    if (before.taken() <= end && before.taken() + wanted > end) {
      found = refill(index, before, before.taken() == end ? wanted : 0);
    }
    if (before.taken() > end) {
      await_refill(shared, before);
    }
    misses_left_ = cause_ != failure::none ? last_misses : 0;
    // Nothing is owed here. Saying so spares a refill two registers.
    owed_ = 0;
    chunk_ = 0;
    if (before.taken() < end) {
      found = {before.first_chunk(), before.taken(), lesser(wanted, end - before.taken())};
    }
    return found;
  }

  VRAMKIT_ANYWHERE batch refill(unsigned index, cursor spent, unsigned own_blocks) {
    word& shared = all().cursors[index];
    const unsigned per_slab = blocks_per_slab(class_);
    const auto rivals = static_cast<unsigned>(fetch_add(refills(), 1));
    // What a cursor takes ahead, no other can have.
    const unsigned ahead = is_mostly_free() && rivals > 0 ? 1 + spent.slabs() * 3 / 4 : 0;
    const auto wanted_slabs = [&] {
      const unsigned awaited = divide_up(cursor{load(shared)}.taken(), per_slab) - spent.slabs();
      return awaited + lesser(ahead, most_slabs_ahead - lesser(awaited, +most_slabs_ahead));
    };
    // Alone it takes the lowest chunks. Rivals that keep to their own regions do not collide.
    whereabouts where{1 + rivals * spread_per_rival};
    if (spent.slabs() == 0) {
      fetch_or(all().used_cursors[index / word_bits], bit(index % word_bits));
    } else if (rivals > 0) {
      where.region = spent.first_chunk() / region_chunks;
    }
    const supplied fresh =
        chunk_supply{heap_, 1, false}.obtain(wanted_slabs, where, random_, limit_);
    add(refills(), ~word{0});
    for (unsigned opened = 0; opened < fresh.run.count; ++opened) {
      slab{all(), fresh.run.first + opened}.open(class_, divide_up(per_slab, word_bits));
    }
    const unsigned kept = lesser(own_blocks, fresh.run.count * per_slab);
    store<release>(shared, spent.followed_by(fresh.run, fresh.cause, kept).bits);
    cause_ = fresh.cause;
    has_refilled_ = cause_ == failure::none;
    return {fresh.run.first, 0, kept};
  }

  /// The thread that refills is running, and waits for nothing but the host.
  VRAMKIT_ANYWHERE void await_refill(const word& shared, cursor spent) {
    for (unsigned looks = 0;; ++looks) {
      pause(looks);
      const cursor now{load(shared)};
      // The serial can come round again, but an overdrawn cursor always has someone refilling it.
      if (now.serial() != spent.serial() || now.taken() <= now.slabs() * blocks_per_slab(class_)) {
        cause_ = now.cause();
        return;
      }
      if (limit_.passed(all())) {
        cause_ = failure::timed_out;
        return;
      }
    }
  }

  heap_view heap_;
  unsigned class_;
  unsigned misses_left_ = first_misses;
  /// Blocks debited from the slab at `chunk_`, and not collected yet.
  unsigned owed_ = 0;
  unsigned chunk_ = 0;
  failure cause_ = failure::none;
  bool has_refilled_ = false;
  bool has_drained_ = false;
  dice random_;
  deadline limit_;
};

}  // namespace detail::kernel
VRAMKIT_NAMESPACE_END
