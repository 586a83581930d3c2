#include <vramkit/detail/parse_size.hpp>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <initializer_list>
#include <optional>
#include <stdexcept>
#include <string>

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

}  // namespace
