#include <vramkit/detail/settings.hpp>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <initializer_list>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

namespace {

using namespace vramkit::literals;
using testing::AllOf;
using testing::HasSubstr;

constexpr std::size_t card_bytes = 1'000'000;

void expect_bytes(std::initializer_list<const char*> texts, std::size_t bytes) {
  for (const char* text : texts) {
    EXPECT_EQ(vramkit::detail::parse_size(text, "LIMIT").bytes_of(card_bytes), bytes) << text;
  }
}

void expect_refusal(std::initializer_list<const char*> texts, const char* reason) {
  for (const char* text : texts) {
    try {
      vramkit::detail::parse_size(text, "MY_LIMIT");
      ADD_FAILURE() << "accepted " << text;
    } catch (const std::invalid_argument& error) {
      EXPECT_THAT(error.what(), AllOf(HasSubstr("MY_LIMIT"), HasSubstr(text), HasSubstr(reason),
                                      HasSubstr("4GiB"), HasSubstr("33%")));
    }
  }
}

TEST(ParseSize, ReadsBinaryUnitsInAnyCaseAndSpacing) {
  expect_bytes({"4GiB", "4 gib", "4G", "4g", "4Gi", "4096MiB", "4194304k", "4294967296",
                "4294967296 B", " \t4 GiB \r\n", "4.0G"},
               4_GiB);
  expect_bytes({"1.5G", "1,5G"}, 1536_MiB);
  expect_bytes({"2T", "2TiB"}, 2048_GiB);
}

TEST(ParseSize, ReadsDecimalUnitsExactly) {
  expect_bytes({"4GB", "4gb", "4000 MB"}, 4'000'000'000);
  expect_bytes({"1.1GB"}, 1'100'000'000);
}

TEST(ParseSize, ReadsSharesOfTheCard) {
  expect_bytes({"25%", "25 %", "0.25", ".25", "0,250"}, card_bytes / 4);
  expect_bytes({"0.333", "33.3%"}, 333'000);
  expect_bytes({"100%", "1.0"}, card_bytes);
}

TEST(ParseSize, RefusesWhatCouldMeanTwoThings) {
  expect_refusal({"1", "33", "4096", "1.5", "1,024MiB"}, "ambiguous");
}

TEST(ParseSize, SaysWhatIsWrong) {
  expect_refusal({"", " ", "lots", "G", ".", "1.2.3G", "nan"}, "not a size");
  expect_refusal({"-4G"}, "negative");
  expect_refusal({"0", "0G", "0%"}, "no memory");
  expect_refusal({"150%"}, "more than the whole card");
  expect_refusal({"4X", "4GiBs", "4 G B", "1e9", "4G 2M"}, "unknown unit");
  expect_refusal({"18446744073709551616", "99999999999T"}, "too large");
  expect_refusal({"0.5B"}, "less than a byte");
}

TEST(ParseDuration, ReadsTimesAsPeopleTypeThem) {
  const auto milliseconds = [](const char* text) {
    return vramkit::detail::parse_duration(text, "IDLE").count();
  };
  for (const char* text : {"500ms", "500 MS", "0.5s", " .5 sec\r\n", "0,5s"}) {
    EXPECT_EQ(milliseconds(text), 500) << text;
  }
  for (const char* text : {"1.5 min", "1.5m", "90s", "90 Seconds", "0.025h"}) {
    EXPECT_EQ(milliseconds(text), 90'000) << text;
  }
}

TEST(ParseDuration, SaysWhatIsWrong) {
  for (const auto& [text, reason] : {std::pair{"2", "without a unit"},
                                     {"1,500ms", "ambiguous"},
                                     {"-2s", "negative"},
                                     {"soon", "not a time"},
                                     {"2 weeks", "unknown unit"},
                                     {"0s", "less than a millisecond"},
                                     {"99999999999999999999h", "more than a year"}}) {
    EXPECT_THAT([typed = text] { vramkit::detail::parse_duration(typed, "MY_IDLE"); },
                testing::ThrowsMessage<std::invalid_argument>(AllOf(
                    HasSubstr("MY_IDLE"), HasSubstr(text), HasSubstr(reason), HasSubstr("500ms"))));
  }
}

TEST(ParseReportDestination, TellsSwitchesFormatsAndFilesApart) {
  using testing::FieldsAre;
  using testing::Optional;
  const auto parse = [](const char* text) {
    return vramkit::detail::parse_report_destination(text, "MY_REPORT");
  };
  EXPECT_FALSE(parse("0") || parse("Off"));
  EXPECT_THAT(parse(" TRUE "), Optional(FieldsAre(false, "")));
  EXPECT_THAT(parse("json"), Optional(FieldsAre(true, "")));
  EXPECT_THAT(parse("Out/Run"), Optional(FieldsAre(false, "Out/Run")));
  EXPECT_THAT(parse("Run.JSON"), Optional(FieldsAre(true, "Run.JSON")));
  EXPECT_THAT([&] { parse("ture"); },
              testing::ThrowsMessage<std::invalid_argument>(HasSubstr("MY_REPORT is \"ture\"")));
}

}  // namespace
