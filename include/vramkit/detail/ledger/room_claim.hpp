#pragma once

#include <vramkit/detail/ledger/make_room.hpp>
#include <vramkit/detail/ledger/shortage.hpp>

#include <cstddef>
#include <string>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

/// Something other than pages that will add to the row.
struct demand {
  /// Reads as "a stream".
  std::string what;
  const char* advice = "";
  /// What the card must have free beyond its headroom.
  std::size_t bytes = 0;
  /// The most that the driver may add to that.
  std::size_t overhead_bytes = 0;
};

[[noreturn, gnu::cold]] inline void refuse(device_ledger& ledger, const demand& wanted,
                                           memory_bound bound) {
  refused_request refused{
      "device " + std::to_string(ledger.device()) + " has no room for " + wanted.what, wanted.bytes,
      bound};
  refused.remark =
      bound == memory_bound::process_limit
          ? "The driver may need another " + format_bytes(wanted.overhead_bytes) + " of its own. "
          : "Of the free memory, " + format_bytes(ledger.headroom()) +
                " is left for loading kernels. ";
  refused.advice = wanted.advice;
  refuse(ledger, refused);
}

/// Keeps the pools out of the room that a demand needs, until it shows in the row. Holding the
/// growth lock would do so too, but the driver may wait for a kernel that waits for a pool.
class room_claim : immovable {
 public:
  /// Takes the pools' idle pages if need be. Throws `out_of_memory`.
  [[gnu::cold]] room_claim(device_ledger& ledger, const demand& wanted)
      : ledger_{&ledger}, bytes_{wanted.bytes + wanted.overhead_bytes} {
    try {
      room_taker{nullptr, true}.take_room(ledger, [&] {
        if (const room missing = ledger.try_claim(wanted.bytes, wanted.overhead_bytes);
            missing.bytes != 0) {
          throw lack_of_room{missing.bound, missing.bytes};
        }
      });
    } catch (const lack_of_room& lack) {
      refuse(ledger, wanted, lack.bound);
    }
  }
  ~room_claim() { ledger_->drop_claim(bytes_); }

 private:
  device_ledger* ledger_;
  std::size_t bytes_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
