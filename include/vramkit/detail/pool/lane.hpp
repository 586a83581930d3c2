#pragma once

#include <vramkit/detail/driver/owned_stream.hpp>
#include <vramkit/detail/ordering/domain.hpp>
#include <vramkit/detail/ordering/timeline.hpp>
#include <vramkit/detail/placement/hole_list.hpp>

#include <cstddef>
#include <memory>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// What an arena knows of one domain: the holes that it freed, and how far its work has got. The
/// arena's lock guards it. A lane passes to another domain when retired, and its tickets go on
/// rising.
struct lane {
  explicit lane(hole_list& list) : holes{&list} {}

  domain_id id = domain::none;
  CUstream last_handle = nullptr;  // only ever compared: the stream may be gone
  hole_list* holes;
  // These four are the reuse policy's.
  unsigned frees_before_event = 0;
  unsigned eager_frees = 0;
  std::size_t freed_at = 0;  // the arena's count of frees when this domain last began to free
  bool hot = false;          // may leave a tail
  bool used_since_sweep = false;
  /// Set while a `vramkit::stream` has a tail, so that anyone can record its event later.
  std::shared_ptr<const owned_stream> kept_stream;
  timeline progress;

  /// Whether some free has no event yet.
  [[nodiscard]] bool has_unrecorded() const noexcept {
    return holes->tail_bytes() > 0 || progress.recorded() + 1 < holes->open_ticket();
  }
};

/// A point in a lane's work.
struct lane_ticket {
  lane* on;
  ticket_number ticket;

  [[nodiscard]] bool is_done() const noexcept { return ticket <= on->progress.completed(); }
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
