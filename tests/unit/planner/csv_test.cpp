#include <gmock/gmock.h>

#include "tensorheap/model.hpp"

namespace tensorheap::planner {
namespace {

std::vector<Request> rows_of(std::string_view text) {
  const auto file = read_csv(text);
  EXPECT_TRUE(file) << file.error().message;
  return file ? file->requests : std::vector<Request>();
}

TEST(Csv, ReadsFilesAsPeopleSaveThem) {
  const std::vector<Request> expected{{"a", 0, 2, 1024}, {"b", 1, 3, 16}};
  for (const char* text : {
           "id,lower,upper,size\na,0,2,1024\nb,1,3,16",
           "\xEF\xBB\xBFID,Lower,UPPER,Size\r\na,0,2,1024\r\n\r\n,,,\r\nb,1,3,16\r\n",
           "sep=;\rMy buffers\r\rsize;id;upper;lower;\r1 024;a;2;0;\r16,0;b;3;1;\r",
           "id\tlower\tupper\tsize\tNotes\na\t0\t2\t1.024E+03\t\"x\ny\"\nb\t1\t3\t0x10\n",
           "buffer_id start  end size\n  a 0 1 1024\n# a comment\n b 1 2 +16.0\n",
           "```\n\"id\", \"lower\", \"upper\", \"size\"\n\"a\", 0, 2, \"1,024\"\nb, 1, 3, "
           "16\n```\n",
           "id|lower|upper|size\na|\xEF\xBC\x90|2|1024\nid|lower|upper|size\nb|1|3|16\nTotal|1|5|"
           "1040\n",
       }) {
    EXPECT_EQ(rows_of(text), expected) << text;
  }
  std::string utf16 = "\xFF\xFE";
  for (const char letter : std::string("id,lower,upper,size\na,0,2,1024\nb,1,3,16")) {
    utf16 += {letter, '\0'};
  }
  EXPECT_EQ(rows_of(utf16), expected);
}

TEST(Csv, AnInclusiveEndAlsoMovesTheEndsOfGaps) {
  const std::vector<Request> expected{{"a", 0, 10, 8, 4, 12, {{2, 4}, {6, 8, 1, 3}}}};
  EXPECT_EQ(
      rows_of("buffer,begin,end,size,alignment,offset,hint,gaps\na,0,9,8,4,12,-1,6-7@1:3 2-3"),
      expected);
}

TEST(Csv, WhatIsWrittenReadsBackWithItsOffsetsFixed) {
  std::vector<Request> requests{{"a \"b\",\nc", -3, 4, 8, 4, {}, {{-2, -1, 0, 2}}}, {"d", 0, 1, 5}};
  const Plan result = plan(requests).value();
  const auto read = rows_of(write_csv(requests, result));
  requests[0].offset = result.offsets[0];
  requests[1].offset = result.offsets[1];
  EXPECT_EQ(read, requests);
}

TEST(Csv, ErrorsNameTheLineAndTheCause) {
  const std::string header = "id,lower,upper,size\n";
  const std::pair<std::string, const char*> cases[] = {
      {"hello", "no header has the columns"},
      {std::string("a\0b", 3), "binary data"},
      {"id,lower,size\n", "no column \"upper\""},
      {"id,lower,upper,end,size\n", "two columns give upper"},
      {header + "\na,0,1", "line 3: \"a\" has no size"},
      {header + "a,0,1,2,3", "line 2: the row has 5 cells"},
      {header + "a,0,1,2.5", "\"2.5\", is not a whole number"},
      {header + "a,0,1,1.024", "could mean 1024 or about 1"},
      {header + "a,0,1,-4", "is negative"},
      {header + "a,0,1,99999999999999999999", "is too large"},
      {header + "a,2,1,4", "line 2: \"a\" has an invalid lifetime"},
      {header + "a,0,1,4\na,0,1,4", "line 3: the id \"a\" was already used on line 2"},
      {header + "\"a,0,1,4", "never closed"},
  };
  for (const auto& [text, cause] : cases) {
    const auto file = read_csv(text);
    ASSERT_FALSE(file) << text;
    EXPECT_THAT(file.error().message, ::testing::HasSubstr(cause));
  }
}

}  // namespace
}  // namespace tensorheap::planner
