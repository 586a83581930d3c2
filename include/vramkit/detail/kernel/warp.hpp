#pragma once

#include <vramkit/detail/kernel/intrinsics.hpp>

VRAMKIT_NAMESPACE_BEGIN
namespace detail::kernel {

/// The lanes that gave the same key. The last one leads, so that it is the last to be served.
struct group {
  unsigned size = 1;
  unsigned rank = 0;
  unsigned leader = 0;

  VRAMKIT_ANYWHERE bool leads() const { return rank + 1 == size; }
};

/// The lanes that happen to arrive together. All of them must make the same calls in the same
/// order. On the host, a thread is a warp of one lane.
class warp {
 public:
#ifdef __CUDA_ARCH__
  __device__ group match(word key) const {
    unsigned below;
    asm("mov.u32 %0, %%lanemask_lt;" : "=r"(below));
    const unsigned peers = __match_any_sync(lanes_, key) & lanes_;
    return {count_ones(peers), count_ones(peers & below), word_bits - 1 - leading_zeros(peers)};
  }
  template <class T>
  __device__ T from_leader(const group& peers, T value) const {
    return __shfl_sync(lanes_, value, static_cast<int>(peers.leader));
  }
  __device__ bool any(bool condition) const { return __any_sync(lanes_, condition) != 0; }
  /// Orders memory between the lanes, so that one can acquire or release for all.
  __device__ void synchronize() const { __syncwarp(lanes_); }

 private:
  /// Lanes that arrived apart can meet later, each with its own mask. The compiler takes a bare
  /// `__activemask()` to be the same in all that meet, and its code then mixes the two groups up.
  /// The lane's own bit changes nothing but that.
  __device__ static unsigned present_lanes() {
    unsigned own;
    asm("mov.u32 %0, %%lanemask_eq;" : "=r"(own));
    return __activemask() | own;
  }

  unsigned lanes_ = present_lanes();
#else
  // NOLINTBEGIN(readability-convert-member-functions-to-static): the device's are not
  VRAMKIT_ANYWHERE group match(word /*key*/) const { return {}; }
  template <class T>
  VRAMKIT_ANYWHERE T from_leader(const group& /*peers*/, T value) const {
    return value;
  }
  VRAMKIT_ANYWHERE bool any(bool condition) const { return condition; }
  VRAMKIT_ANYWHERE void synchronize() const {}
  // NOLINTEND(readability-convert-member-functions-to-static)
#endif
};

}  // namespace detail::kernel
VRAMKIT_NAMESPACE_END
