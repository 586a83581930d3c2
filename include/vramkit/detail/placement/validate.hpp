#pragma once

#include <vramkit/detail/placement/placement.hpp>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Checks an extent's place among its neighbours.
inline void validate(const extent& known) {
  require_invariant(known.before == nullptr ||
                        (known.before->after == &known && known.before->end() == known.address),
                    "an extent starts where its neighbour ends");
  require_invariant(known.after == nullptr ||
                        (known.after->before == &known && known.after->address == known.end()),
                    "an extent ends where its neighbour starts");
}

/// Checks every hole and list.
inline void validate(const placement& space) {
  for (const hole_list& holes : space.owners()) {
    std::size_t tail_bytes = 0;
    holes.for_each([&](const extent* hole) {
      validate(*hole);
      require_invariant(hole->owner == holes.id() && *hole->pointer_here == hole,
                        "a hole is on its owner's list");
      require_invariant(hole->granules > 0 && holes.find((hole->granules + 1) / 2) != nullptr,
                        "a hole can be found");
      require_invariant(hole->ticket <= holes.open_ticket(), "a hole's ticket was given out");
      require_invariant(
          !holes.has_tail(*hole) || hole->before_tail + hole->after_tail < hole->granules,
          "a hole with an open ticket has a tail");
      tail_bytes += holes.tail_of(*hole) * granule_bytes;
    });
    require_invariant(tail_bytes == holes.tail_bytes(), "the tails add up");
  }
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
