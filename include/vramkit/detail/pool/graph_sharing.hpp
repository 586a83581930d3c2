#pragma once

#include <vramkit/detail/ledger/make_room.hpp>
#include <vramkit/detail/pool/pool_memory.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

VRAMKIT_NAMESPACE_BEGIN
namespace detail {

// How the graphs of a group share memory. Each capture gets addresses of its own, and under them
// aliases of the group's pages. Only its end shows which blocks outlive it. The pages under those
// are then replaced, before the graph has ever run, so that no other graph can overwrite a result.

/// Knows the captures of groups that are under way on one pool, under its own lock.
class group_captures {
 public:
  /// Null unless that capture is one of them.
  [[nodiscard]] borrowed_pages* find(domain_id capture) const {
    const std::lock_guard lock{mutex_};
    for (borrowed_pages* known : open_) {
      if (known->borrower == capture) {
        return known;
      }
    }
    return nullptr;
  }

  /// How many have begun and how many have ended, added up.
  [[nodiscard]] std::size_t changes() const noexcept { return changes_; }
  [[nodiscard]] bool is_empty() const {
    const std::lock_guard lock{mutex_};
    return open_.empty();
  }

  void add(borrowed_pages& opened) {
    const std::lock_guard lock{mutex_};
    open_.push_back(&opened);
    ++changes_;
  }
  void remove(const borrowed_pages& closed) noexcept {
    const std::lock_guard lock{mutex_};
    erase_where(open_, [&](const borrowed_pages* known) { return known == &closed; });
    ++changes_;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<borrowed_pages*> open_;
  std::atomic<std::size_t> changes_{0};
};

/// The pages that one group's graphs share. The graphs' aliases own them, so each goes with the
/// last graph that touches it. It serves one capture at a time, and so has no lock.
class group_pages {
 public:
  /// In the order in which every capture takes them, so that small graphs all use the same few.
  [[gnu::cold]] void lend(borrowed_pages& borrowed) {
    erase_where(shared_, [](const std::weak_ptr<page>& known) {
      const std::shared_ptr<page> alive = known.lock();
      return !alive || !alive->is_shared();
    });
    for (auto next = shared_.rbegin(); next != shared_.rend(); ++next) {
      if (std::shared_ptr<page> alive = next->lock()) {
        borrowed.spare.push_back(std::move(alive));
      }
    }
  }

  /// Follows the capture's end: its temporaries' pages become the group's, and the others its own.
  /// Needs a `slow_scope`. Throws `lack_of_room`, and then says in `asked_bytes` for how much.
  [[gnu::cold]] void sort_out(const account& pool, pool_memory& memory,
                              const capture_position& graph, std::size_t& asked_bytes) {
    arena& large = memory.arenas().large();
    std::vector<page*> to_replace;
    if (const arena_lock locked{large}) {
      const std::vector<idle_page> idle = large.pages().idle_in(free_runs(
          reach::in_capture(large.space(), large.space().lane_of(graph), nullptr, false)));
      const page_index temporaries{idle};
      large.pages().range().for_each_page([&](page& known) {
        if (known.borrower() != graph.work().id) {
          return;
        }
        page& source = *known.source();
        if (temporaries.find(&known) != nullptr) {
          share(known.source());
        } else if (known.source().use_count() == 1) {
          source.set_shared(false);
        } else {
          to_replace.push_back(&known);
        }
      });
    }
    asked_bytes = to_replace.size() * memory.options().source.unit;
    if (!to_replace.empty()) {
      replace_sources(pool, memory, to_replace);
    }
  }

 private:
  void share(const std::shared_ptr<page>& source) {
    if (!source->is_shared()) {
      shared_.emplace_back(source);
      source->set_shared(true);
    }
  }

  /// The aliases are under blocks that their graph keeps, so none can leave meanwhile.
  [[gnu::cold]] static void replace_sources(const account& pool, pool_memory& memory,
                                            const std::vector<page*>& aliases) {
    page_budget& budget = memory.budget();
    const std::size_t unit = memory.options().source.unit;
    std::vector<std::shared_ptr<page>> sources;
    room_taker{&pool, true}.take_room(budget.ledger(), [&] {
      const auto no_other_growth = budget.ledger().lock_growth();
      require_room(budget.room_to_grow(), (aliases.size() - sources.size()) * unit);
      while (sources.size() < aliases.size()) {
        sources.push_back(std::make_shared<page>(budget, 0, unit, budget.access().has_rdma()));
      }
    });
    budget.note_peak();
    std::vector<idle_page> listed(aliases.size());
    for (std::size_t i = 0; i < aliases.size(); ++i) {
      listed[i].idle = aliases[i];
    }
    const auto no_unmapping = memory.lock_shedding();
    arena_lock locked{memory.arenas().large()};
    const auto windows = memory.arenas().large().pages().windows().mappings_of(listed);
    locked.unlock();
    for (std::size_t i = 0; i < aliases.size(); ++i) {
      aliases[i]->replace_source(std::move(sources[i]), windows[i]);
    }
  }

  std::vector<std::weak_ptr<page>> shared_;
};

}  // namespace detail
VRAMKIT_NAMESPACE_END
