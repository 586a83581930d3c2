#pragma once

#include "run/preload/command_settings.hpp"

#include <vramkit/detail/ledger/device_ledger.hpp>

#include <cstring>
#include <functional>
#include <optional>

namespace vramkit_run {

/// What the command's processes have on a card, as one of them sees it.
struct command_total {
  std::size_t row_bytes = 0;
  /// For heaps that they have yet to take.
  std::size_t promised_bytes = 0;
  std::size_t claimed_bytes = 0;

  [[nodiscard]] std::size_t held_bytes() const noexcept { return row_bytes + promised_bytes; }
};

/// This process's seat on the board, for one card. Its figures are atomic, so it has no lock.
class membership : vramkit::detail::immovable {
 public:
  explicit membership(vramkit::detail::device_ledger& ledger)
      : card_{&ledger.lines().row().card()},
        limit_{the<command_settings>().limit_on(ledger.card_bytes())},
        seat_{&board_->take_seat(std::hash<std::string>{}(card_->uuid()))},
        holder_{seat_->holder} {
    card_facts facts;
    card_->uuid().copy(facts.uuid.data(), facts.uuid.size() - 1);
    ledger.device_name().copy(facts.name.data(), facts.name.size() - 1);
    facts.device = ledger.device();
    facts.card.total_bytes = ledger.total_bytes();
    if (const auto card = card_->memory().value) {
      facts.card = {card->source, card->total_bytes, card->reserved_bytes, {}, {}};
    }
    facts.limit_bytes = limit_;
    post(note::of(note_type::joined), {reinterpret_cast<const char*>(&facts), sizeof facts});
  }

  [[nodiscard]] const std::optional<std::size_t>& limit() const noexcept { return limit_; }
  [[nodiscard]] seat& own_seat() const noexcept { return *seat_; }

  void post(note next, std::string_view text = {}) const {
    next.holder = holder_;
    board_->post(next, text);
  }

  void notice_ended_processes() const { board_->sweep(seat_); }

  /// From what each has last said of itself, or else from NVML, which also knows what a process
  /// has gained or lost since its last call.
  [[nodiscard]] command_total total(bool ask_nvml) const {
    command_total sum;
    std::size_t holders = 0;
    // Claims are read first, since one moves into a row before it is dropped.
    board_->for_each_holder(seat_->card, [&](const seat& next) {
      sum.claimed_bytes += next.claimed_bytes;
      sum.promised_bytes += next.promised_bytes;
      ++holders;
    });
    vramkit::detail::process_rows rows;
    if (ask_nvml && holders > 1) {
      rows = card_->listed(vramkit::detail::process_list::compute);
    }
    board_->for_each_holder(seat_->card, [&](const seat& next) {
      sum.row_bytes += vramkit::detail::bytes_of_pid(rows, next.nvml_pid).value_or(next.row_bytes);
    });
    return sum;
  }

  /// Claims `bytes` if `spare` more would still fit under the limit, and else says how much is
  /// missing. The claim comes before the look, so that two who race cannot both have the same room.
  [[nodiscard]] std::size_t try_claim(std::size_t bytes, std::size_t spare, bool ask_nvml) const {
    seat_->claimed_bytes += bytes;
    std::size_t missing = bytes;
    own_work([&] {
      const command_total sum = total(ask_nvml);
      missing =
          vramkit::detail::subtract_or_zero(sum.held_bytes() + sum.claimed_bytes + spare, *limit_);
    });
    if (missing != 0) {
      drop_claim(bytes);
    }
    return missing;
  }

  void drop_claim(std::size_t bytes) const noexcept { seat_->claimed_bytes -= bytes; }

 private:
  board* board_ = &command_board();
  const vramkit::detail::nvml_device* card_;
  std::optional<std::size_t> limit_;
  seat* seat_;
  std::uint32_t holder_;
};

}  // namespace vramkit_run
