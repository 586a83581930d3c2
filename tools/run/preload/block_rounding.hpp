#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <utility>

namespace vramkit_run {

/// What a block adds to the row: `bytes`, and up to `doubt_bytes` more. Negative for its free.
struct row_change {
  std::ptrdiff_t bytes = 0;
  std::ptrdiff_t doubt_bytes = 0;

  row_change& operator-=(row_change other) noexcept {
    bytes -= other.bytes;
    doubt_bytes -= other.doubt_bytes;
    return *this;
  }
  row_change operator-() const noexcept { return {-bytes, -doubt_bytes}; }
};

/// Says how much of a change in the row is the rounding of blocks, where a call of another kind
/// overlapped theirs. Blocks come and go all the time, so a wrong guess must not add up. Its owner
/// guards it.
class block_rounding {
 public:
  void add(row_change change) noexcept {
    live_.bytes += change.bytes;
    live_.doubt_bytes += change.doubt_bytes;
    recent_doubt_bytes_ += std::abs(change.doubt_bytes);
  }

  /// Of `rest`, the change since the last time that nothing else explains. `allocated` is what the
  /// blocks have been given so far, and `others` what the other call's kind has.
  std::ptrdiff_t take_share(std::ptrdiff_t rest, std::ptrdiff_t allocated,
                            std::ptrdiff_t others) noexcept {
    constexpr std::ptrdiff_t none = 0;
    const std::ptrdiff_t recent = std::exchange(recent_doubt_bytes_, 0);
    const std::ptrdiff_t least = std::min(live_.bytes - allocated, none);
    const std::ptrdiff_t most = std::max(live_.bytes + live_.doubt_bytes - allocated, none);
    const std::ptrdiff_t guess = std::clamp(rest, -recent, recent);
    // A fall of more than the other kind has shows that an earlier guess took some of its rise.
    return std::clamp(std::min(guess, others + rest), least, most);
  }

 private:
  row_change live_;
  std::ptrdiff_t recent_doubt_bytes_ = 0;
};

}  // namespace vramkit_run
