#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <unordered_map>
#include <vector>

namespace vramkit_sim::detail {

/// The bytes of one physical allocation. Only a chunk with mixed contents takes host memory.
class contents {
 public:
  static constexpr std::size_t chunk_bytes = std::size_t{64} << 10;

  explicit contents(std::size_t bytes) : bytes_{bytes} {}

  /// `pattern` repeats from offset 0.
  void fill(std::size_t offset, std::size_t bytes, std::uint32_t pattern) {
    each_chunk(offset, bytes, [&](std::size_t index, std::size_t within, std::size_t count) {
      chunk& target = chunks_[index];
      if (count == size_of(index)) {
        target = chunk{pattern, {}};
      } else if (!target.data.empty() || target.pattern != pattern) {
        repeat(pattern, within, backing(target, index) + within, count);
      }
    });
  }

  void store(std::size_t offset, const std::byte* source, std::size_t bytes) {
    each_chunk(offset, bytes, [&](std::size_t index, std::size_t within, std::size_t count) {
      chunk& target = chunks_[index];
      constexpr std::size_t word = sizeof target.pattern;
      if (count == chunk_bytes && std::memcmp(source, source + word, count - word) == 0) {
        target = chunk{};
        std::memcpy(&target.pattern, source, word);
      } else {
        std::memcpy(backing(target, index) + within, source, count);
      }
      source += count;
    });
  }

  void load(std::size_t offset, std::byte* target, std::size_t bytes) const {
    each_chunk(offset, bytes, [&](std::size_t index, std::size_t within, std::size_t count) {
      const auto found = chunks_.find(index);
      if (found == chunks_.end()) {
        repeat(never_written, within, target, count);
      } else if (found->second.data.empty()) {
        repeat(found->second.pattern, within, target, count);
      } else {
        std::memcpy(target, found->second.data.data() + within, count);
      }
      target += count;
    });
  }

 private:
  /// Not zero, so that a missing fill shows.
  static constexpr std::uint32_t never_written = 0xCDCDCDCD;

  struct chunk {
    std::uint32_t pattern = never_written;  // holds while there is no data
    std::vector<std::byte> data;
  };

  template <class Visit>
  static void each_chunk(std::size_t offset, std::size_t bytes, Visit visit) {
    for (const std::size_t end = offset + bytes; offset < end;) {
      const std::size_t within = offset % chunk_bytes;
      const std::size_t count = std::min(end - offset, chunk_bytes - within);
      visit(offset / chunk_bytes, within, count);
      offset += count;
    }
  }

  static void repeat(std::uint32_t pattern, std::size_t phase, std::byte* out, std::size_t bytes) {
    std::size_t done = 0;
    for (; done < std::min(bytes, sizeof pattern); ++done) {
      out[done] = static_cast<std::byte>(pattern >> (8 * ((phase + done) % sizeof pattern)));
    }
    for (; done < bytes; done *= 2) {
      std::memcpy(out + done, out, std::min(done, bytes - done));
    }
  }

  [[nodiscard]] std::size_t size_of(std::size_t index) const {
    return std::min(chunk_bytes, bytes_ - (index * chunk_bytes));
  }

  std::byte* backing(chunk& target, std::size_t index) const {
    if (target.data.empty()) {
      target.data.resize(size_of(index));
      repeat(target.pattern, 0, target.data.data(), target.data.size());
    }
    return target.data.data();
  }

  std::size_t bytes_;
  std::unordered_map<std::size_t, chunk> chunks_;
};

}  // namespace vramkit_sim::detail
