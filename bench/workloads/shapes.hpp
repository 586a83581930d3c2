#pragma once

// Workloads whose sizes never repeat, so that every pass is a first pass.

#include "trace/trace.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

namespace vramkit_bench {

/// Writes a trace call by call. Sizes are in MiB, and are multiplied by `scale`.
class trace_writer {
 public:
  using block = std::uint32_t;

  trace_writer(std::uint64_t seed, double scale) : random_{seed}, scale_{scale} {}

  // The standard's distributions differ between libraries, and tests compare exact counts.
  double between(double low, double high) {
    return low + ((high - low) * std::ldexp(static_cast<double>(random_() >> 11U), -53));
  }
  /// Each doubling is as likely as the next.
  double spread(double low, double high) { return low * std::pow(high / low, between(0, 1)); }
  std::size_t below(std::size_t count) { return random_() % count; }

  block allocate(double mib, std::size_t stream = 0) {
    vramkit_tools::trace_event made;
    made.bytes = static_cast<std::size_t>(mib * scale_ * (1U << 20U)) + 1;
    made.slot = static_cast<block>(blocks_.size());
    made.stream = static_cast<std::uint16_t>(stream);
    blocks_.push_back(made);
    log_.events.push_back(made);
    live_bytes_ += made.bytes;
    log_.peak_requested_bytes = std::max(log_.peak_requested_bytes, live_bytes_);
    log_.stream_count = std::max(log_.stream_count, stream + 1);
    return made.slot;
  }

  void free(block freed) {
    blocks_[freed].is_free = true;
    log_.events.push_back(blocks_[freed]);
    live_bytes_ -= blocks_[freed].bytes;
  }

  /// Frees what is left.
  vramkit_tools::trace finish() {
    for (const vramkit_tools::trace_event& known : blocks_) {
      if (!known.is_free) {
        free(known.slot);
      }
    }
    log_.slot_count = blocks_.size();
    return log_;
  }

 private:
  std::mt19937_64 random_;
  double scale_;
  vramkit_tools::trace log_;
  std::vector<vramkit_tools::trace_event> blocks_;
  std::size_t live_bytes_ = 0;
};

/// Keeps `count` blocks, and replaces a random one `steps` times.
inline void replace_at_random(trace_writer& out, double least, double most, std::size_t count,
                              int steps, std::size_t streams = 1) {
  const auto another = [&] {
    const double size = out.spread(least, most);
    return out.allocate(size, out.below(streams));
  };
  std::vector<trace_writer::block> live(count);
  std::generate(live.begin(), live.end(), another);
  while (steps-- > 0) {
    trace_writer::block& victim = live[out.below(count)];
    out.free(victim);
    victim = another();
  }
}

/// Three generations of text, in which each layer's cache is replaced by a longer one at each
/// token.
inline void growing_cache(trace_writer& out) {
  out.allocate(2048);
  for (int generation = 0; generation < 3; ++generation) {
    const double per_token = static_cast<double>(4 + out.below(9)) / 64;
    const double prompt = std::floor(out.between(100, 700));
    std::array<trace_writer::block, 32> layers{};
    for (int token = 0; token < 80; ++token) {
      for (trace_writer::block& layer : layers) {
        const trace_writer::block shorter = layer;
        layer = out.allocate((prompt + token) * per_token);
        if (token > 0) {
          out.free(shorter);
        }
      }
    }
    for (const trace_writer::block layer : layers) {
      out.free(layer);
    }
  }
}

/// Large temporaries each leave a small result, and then one job wants nearly all the memory.
inline void survivors(trace_writer& out) {
  std::array<double, 96> sizes{};
  std::array<trace_writer::block, 96> temporaries{};
  double total = 0;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    sizes.at(i) = out.between(200, 300);
    temporaries.at(i) = out.allocate(sizes.at(i));
    total += sizes.at(i) - 3;
  }
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    out.free(temporaries.at(i));
    out.allocate(out.between(1, 3));
    temporaries.at(i) = out.allocate(sizes.at(i) - 3);
  }
  for (const trace_writer::block temporary : temporaries) {
    out.free(temporary);
  }
  out.allocate(total);
}

/// A queue of frames that leave in the order in which they came.
inline void pipeline(trace_writer& out) {
  constexpr trace_writer::block depth = 64;
  for (int frame = 0; frame < 2500; ++frame) {
    if (const trace_writer::block newest = out.allocate(out.between(10, 150)); newest >= depth) {
      out.free(newest - depth);
    }
  }
}

/// Jobs that each fill about 6 GiB with blocks of their own typical size, and then free them.
inline void phases(trace_writer& out) {
  for (int job = 0; job < 12; ++job) {
    const double typical = out.spread(4, 600);
    const double count = std::ceil(out.between(5000, 7000) / typical);
    std::vector<trace_writer::block> live(static_cast<std::size_t>(count));
    for (trace_writer::block& next : live) {
      next = out.allocate(typical * out.between(0.5, 1.5));
    }
    while (!live.empty()) {
      std::swap(live[out.below(live.size())], live.back());
      out.free(live.back());
      live.pop_back();
    }
  }
}

/// Arrays that grow by half whenever they are full, until they are done with.
inline void growing_vectors(trace_writer& out) {
  std::array<double, 48> sizes{};
  std::array<trace_writer::block, 48> arrays{};
  for (int step = 0; step < 2500; ++step) {
    const std::size_t i = out.below(arrays.size());
    const bool was_live = sizes.at(i) > 0;
    const trace_writer::block old = arrays.at(i);
    sizes.at(i) = was_live && sizes.at(i) < 400 ? 1.5 * sizes.at(i) : out.between(1, 4);
    arrays.at(i) = out.allocate(sizes.at(i));
    if (was_live) {
      out.free(old);
    }
  }
}

struct shape {
  const char* name;
  void (*write)(trace_writer&);

  [[nodiscard]] vramkit_tools::trace make(std::uint64_t seed, double scale = 1) const {
    trace_writer out{seed, scale};
    write(out);
    return out.finish();
  }
};

inline constexpr std::array<shape, 9> shapes{{
    {"random_sizes", [](trace_writer& out) { replace_at_random(out, 1, 512, 200, 2500); }},
    {"many_streams", [](trace_writer& out) { replace_at_random(out, 0.0625, 128, 400, 4000, 16); }},
    {"64_streams", [](trace_writer& out) { replace_at_random(out, 0.25, 256, 256, 2500, 64); }},
    {"small_program", [](trace_writer& out) { replace_at_random(out, 1.0 / 256, 8, 30, 3000); }},
    {"growing_cache", growing_cache},
    {"survivors", survivors},
    {"pipeline", pipeline},
    {"phases", phases},
    {"growing_vectors", growing_vectors},
}};

}  // namespace vramkit_bench
