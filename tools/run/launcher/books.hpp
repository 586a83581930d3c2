#pragma once

#include "run/launcher/call_log.hpp"
#include "run/launcher/card_book.hpp"

#include <cstring>
#include <list>
#include <map>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace vramkit_run {

/// Follows the notes of the command's processes. It keeps their live blocks and no past ones.
class books : vramkit::detail::immovable {
 public:
  /// `log` may be null.
  explicit books(call_log* log) : log_{log} {}

  void read(const note& next, std::string_view text) {
    if (next.type == note_type::joined) {
      join(next.holder, text);
      return;
    }
    // Two processes may both notice that a third has left.
    const auto found = holders_.find(next.holder);
    if (found == holders_.end()) {
      return;
    }
    holder& from = found->second;
    switch (next.type) {
      case note_type::site:
        from.sites[next.body.site] = sites_.add(text);
        break;
      case note_type::changed:
        change(from, next);
        break;
      case note_type::allocated:
        allocate(from, next);
        break;
      case note_type::refused:
        ++from.card->refusals;
        log(from, next, from.site_of(next));
        break;
      case note_type::left:
        leave(from, next);
        holders_.erase(found);
        break;
      default:
        free(from, next);
    }
  }

  /// Returns how many processes still hold memory.
  std::size_t close() {
    length_ = steady_time() - start_;
    std::size_t running = 0;
    for (const auto& [number, still] : holders_) {
      running += still.row.bytes != 0 ? 1 : 0;
    }
    for (card_book& card : cards_) {
      card.record(length_, false, [] {});
    }
    // Programs ask about every device's size, which takes nothing.
    cards_.remove_if(
        [](const card_book& card) { return card.peak().owned.row_bytes + card.refusals == 0; });
    cards_.sort([](const auto& a, const auto& b) { return a.facts.device < b.facts.device; });
    holders_.clear();
    return running;
  }

  [[nodiscard]] const std::list<card_book>& cards() const { return cards_; }
  [[nodiscard]] const site_book& sites() const { return sites_; }
  [[nodiscard]] std::chrono::nanoseconds length() const { return length_; }

 private:
  struct live_block {
    memory_kind kind;
    site_id site;
    std::ptrdiff_t bytes;
  };

  struct holder {
    card_book* card = nullptr;
    process_row row;
    std::unordered_map<site_id, site_id> sites;
    by_kind<std::map<site_id, std::ptrdiff_t>> parts;
    std::unordered_map<std::uint64_t, live_block> blocks;

    [[nodiscard]] site_id site_of(const note& next) const {
      const auto found = sites.find(next.body.site);
      const site_id fixed = next.body.site < first_stack_site ? next.body.site : unknown_site;
      return found != sites.end() ? found->second : fixed;
    }
  };

  void join(std::uint32_t number, std::string_view text) {
    card_facts facts;
    text.copy(reinterpret_cast<char*>(&facts), sizeof facts);
    const auto known = std::find_if(cards_.begin(), cards_.end(), [&](const card_book& card) {
      return card.facts.uuid == facts.uuid;
    });
    // Processes that each see one GPU all call it device 0.
    const auto has_number = [&](const card_book& card) {
      return card.facts.device == facts.device;
    };
    while (std::any_of(cards_.begin(), cards_.end(), has_number)) {
      ++facts.device;
    }
    holders_[number].card = known != cards_.end() ? &*known : &cards_.emplace_back(facts, sites_);
  }

  void change(holder& from, const note& next) {
    const process_row row{next.body.row, next.row_is_nvmls};
    from.card->record(next.body.time - start_, row.bytes < from.row.bytes, [&] {
      from.card->move_row(std::exchange(from.row, row), row);
      // What goes back is taken from those who had it, whoever's call it was.
      auto& parts = from.parts.of(next.kind);
      std::ptrdiff_t rest = next.body.bytes;
      for (auto part = parts.rbegin(); rest < 0 && part != parts.rend(); ++part) {
        const std::ptrdiff_t share = std::clamp(part->second, std::ptrdiff_t{0}, -rest);
        from.card->add_to_kind(next.kind, part->first, -share);
        part->second -= share;
        rest += share;
      }
      const site_id site = rest > 0 ? from.site_of(next) : unknown_site;
      from.card->add_to_kind(next.kind, site, rest);
      parts[site] += rest;
    });
  }

  void allocate(holder& from, const note& next) {
    const live_block made{next.kind, from.site_of(next), next.body.bytes};
    from.blocks[next.body.address] = made;
    from.card->record(next.body.time - start_, false,
                      [&] { from.card->add_block(made.kind, made.site, made.bytes, 1); });
    log(from, next, made.site);
  }

  void free(holder& from, const note& next) {
    const auto found = from.blocks.extract(next.body.address);
    if (!found) {
      return;
    }
    const live_block& ended = found.mapped();
    from.card->record(next.body.time - start_, true,
                      [&] { from.card->add_block(ended.kind, ended.site, ended.bytes, -1); });
    if (next.type == note_type::abandoned) {
      amount& sum = from.card->never_freed[{ended.site, ended.kind}];
      sum = {sum.bytes + ended.bytes, sum.blocks + 1};
    }
    log(from, next, ended.site);
  }

  void leave(holder& from, note next) {
    next.type = note_type::abandoned;
    while (!from.blocks.empty()) {
      next.body.address = from.blocks.begin()->first;
      next.body.bytes = from.blocks.begin()->second.bytes;
      free(from, next);
    }
    from.card->record(next.body.time - start_, true, [&] {
      from.card->move_row(from.row, {});
      for (std::size_t kind = 0; kind < memory_kinds; ++kind) {
        for (const auto& [site, bytes] : from.parts.at(kind)) {
          from.card->add_to_kind(static_cast<memory_kind>(kind), site, -bytes);
        }
      }
    });
  }

  void log(const holder& from, const note& next, site_id site) {
    if (log_ != nullptr) {
      log_->add(from.card->facts.device, next, sites_.owner_name(sites_.owner(site)));
    }
  }

  call_log* log_;
  std::chrono::nanoseconds start_ = steady_time();
  std::chrono::nanoseconds length_{};
  site_book sites_;
  std::list<card_book> cards_;
  std::unordered_map<std::uint32_t, holder> holders_;
};

}  // namespace vramkit_run
