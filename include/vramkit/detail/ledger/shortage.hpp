#pragma once

#include <vramkit/detail/ledger/make_room.hpp>
#include <vramkit/detail/ledger/tags.hpp>
#include <vramkit/detail/text.hpp>
#include <vramkit/types/out_of_memory.hpp>

#include <algorithm>
#include <array>
#include <string>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

struct bound_words {
  const char* name;
  const char* advice;
};

inline bound_words words_for(memory_bound bound) noexcept {
  switch (bound) {
    case memory_bound::pool_limit:
      return {"the pool's limit", "Free some blocks, ask for less, or raise the pool's limit"};
    case memory_bound::process_limit:
      return {"the process's limit",
              "Free some blocks, ask for less, or raise the limit; vramkit::report() shows what "
              "else counts against it"};
    case memory_bound::device_memory:
      return {"the device's free memory",
              "Free some blocks or ask for less; vramkit::report() shows what else this process "
              "holds, and nvidia-smi who else is on the card"};
    case memory_bound::address_space:
      break;
  }
  return {"the address space that the driver grants",
          "Raise the limit on virtual memory (ulimit -v), or use pool_backend::segments"};
}

inline const char* advice_for(const memory_shortage& shortage) noexcept {
  if (shortage.limit_bytes && *shortage.limit_bytes < 2_MiB) {
    return "Raise the limit: memory comes in pages of 2 MiB";
  }
  if (shortage.fragmented) {
    return "There is enough free space, but it is scattered between live blocks that pin their "
           "pages: free or reallocate the long-lived ones, or ask for smaller pieces";
  }
  return words_for(shortage.bound).advice;
}

/// The first few of `items` that `describe` has words for, as a sentence.
template <class Items, class Describe>
std::string name_the_largest(const char* opening, const Items& items, const Describe& describe) {
  std::string sentence;
  for (std::size_t i = 0; i < std::min<std::size_t>(items.size(), 3); ++i) {
    if (const std::string words = describe(items[i]); !words.empty()) {
      sentence += (sentence.empty() ? opening : ", ") + words;
    }
  }
  return sentence.empty() ? sentence : sentence + ". ";
}

/// A request that cannot be served.
struct refused_request {
  /// Reads as "the pool on device 0 was asked for 1.0 MiB".
  std::string what;
  std::size_t bytes = 0;
  memory_bound bound = memory_bound::device_memory;
  /// The pool whose limit applies, if any.
  const account* pool = nullptr;
  /// Whose figures to give. With no pool, every account's are given.
  std::array<const account*, 2> counted{};
  bool fragmented = false;
  /// Whole sentences, each with a space after it.
  std::string remark{};  // NOLINT(readability-redundant-member-init): lets braces leave it out
  /// In place of the usual one.
  const char* advice = nullptr;
};

[[gnu::cold]] inline std::string describe_pool(const std::string& name) {
  return name.empty() ? "the pool" : concat({"pool \"", printable(name), "\""});
}

/// `name` reads as "the pool".
[[gnu::cold]] inline std::string describe_request(const std::string& name, int device,
                                                  std::size_t bytes) {
  return concat(
      {name, " on device ", std::to_string(device), " was asked for ", format_bytes(bytes)});
}

/// The accounts' largest tags, added up by name.
[[gnu::cold]] inline std::string describe_tags(const account_group& accounts) {
  tag_counts sum;
  for (const auto& member : accounts) {
    for (const tag_usage& tag : member->tags()) {
      const tag_name& name = process_wide<tag_names>().intern(tag.name);
      sum.open(name);
      sum.add(name.id, tag.in_use_bytes);
    }
  }
  return name_the_largest("Largest tags: ", sum.list(), [](const tag_usage& tag) {
    return tag.in_use_bytes > 0
               ? concat({"\"", printable(tag.name), "\" ", format_bytes(tag.in_use_bytes)})
               : "";
  });
}

/// The one place that throws `out_of_memory`. Needs a current context on the device, and no lock of
/// a pool's held.
[[noreturn, gnu::cold]] inline void refuse(device_ledger& ledger, const refused_request& refused) {
  const bool is_the_pools_own =
      refused.bound == memory_bound::pool_limit || refused.bound == memory_bound::address_space;
  const account_group under_limit{ledger, refused.pool};
  memory_shortage shortage{refused.bound, refused.fragmented, refused.bytes, 0, 0, 0, {}, 0};
  std::size_t held_beside = 0;
  std::size_t in_graphs = 0;
  for (const auto& member : under_limit) {
    const pool_stats stats = member->stats();
    if (refused.pool != nullptr && member.get() != refused.counted[0] &&
        member.get() != refused.counted[1]) {
      held_beside += stats.held_bytes;
      continue;
    }
    shortage.in_use_bytes += stats.in_use_bytes;
    shortage.held_bytes += stats.held_bytes;
    shortage.largest_free_block_bytes =
        std::max(shortage.largest_free_block_bytes, member->largest_free_block_bytes());
    in_graphs += stats.graph_bytes;
  }
  shortage.limit_bytes = refused.pool == nullptr || refused.bound == memory_bound::process_limit
                             ? ledger.process_limit()
                             : refused.pool->stats().limit_bytes;
  shortage.device_free_bytes = device_ledger::free_bytes();

  std::string text = concat(
      {"out of memory: ", refused.what, ", which would pass ", words_for(refused.bound).name});
  const auto add = [&text](const char* before, std::size_t bytes, const char* after = "") {
    text.append(before).append(format_bytes(bytes)).append(after);
  };
  if (refused.pool == nullptr && refused.bound == memory_bound::process_limit) {
    add(" of ", shortage.limit_bytes.value_or(0));
  }
  add(". In use ", shortage.in_use_bytes);
  add(", held ", shortage.held_bytes);
  add(", largest free block ", shortage.largest_free_block_bytes, ", limit ");
  text += shortage.limit_bytes ? format_bytes(*shortage.limit_bytes) : "none";
  add(", free on the device ", shortage.device_free_bytes, ". ");
  if (refused.bound == memory_bound::device_memory) {
    add("Up to ", ledger.headroom_beside_pages(shortage.device_free_bytes),
        " is left free so that kernels can load. ");
  }
  if (!is_the_pools_own) {
    add("The process holds ", ledger.row_bytes(), ". ");
  }
  if (held_beside != 0) {
    add("Another ", held_beside,
        " counts against the pool's limit, which its blocks, growable buffers and kernel "
        "allocators share. ");
  }
  if (in_graphs != 0) {
    add("Graphs that still exist keep ", in_graphs, " of freed blocks. ");
  }
  std::size_t unmarked = 0;
  for (const auto& member : is_the_pools_own ? under_limit : account_group{ledger}) {
    unmarked += member->unmarked_bytes();
  }
  if (unmarked != 0) {
    add("", unmarked,
        " of freed memory is kept until a wait for the whole context, which would ruin any graph "
        "capture in progress: call synchronize_and_trim() if there is none, and try again. ");
  }
  text += refused.remark;
  text += describe_tags(is_the_pools_own ? under_limit : account_group{ledger});
  text += name_the_largest("Also on the card: ", ledger.neighbours(), [](const auto& other) {
    return concat({"pid ", std::to_string(other.pid), " ", format_bytes(other.bytes.value_or(0))});
  });
  text += refused.advice != nullptr ? refused.advice : advice_for(shortage);
  throw out_of_memory{shortage, text + "."};
}

}  // namespace detail
VRAMKIT_NAMESPACE_END
