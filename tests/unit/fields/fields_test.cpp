// The compiler checks that each row of need_fields is in every form of Needs. These check the
// reverse, so that a need with no row is not dropped in silence.
#include <gmock/gmock.h>

#include "layout/fit.hpp"
#include "layout/need_fields.hpp"
#include "proto/convert.hpp"

namespace tensorheap {
namespace {

struct Anything {
  template <typename T>
  operator T() const;  // NOLINT(google-explicit-constructor)
};

template <typename Struct, typename... Members>
constexpr std::size_t count_members() {
  if constexpr (requires { Struct{Members{}..., Anything{}}; }) {
    return count_members<Struct, Members..., Anything>();
  } else {
    return sizeof...(Members);
  }
}

TEST(NeedFields, HasEveryMemberOfTheStructAndOfTheMessage) {
  std::vector<std::string> rows = {"heaps"};
  for_each_field(need_fields, [&](const auto& field) { rows.emplace_back(field.name); });
  EXPECT_EQ(rows.size(), count_members<Needs>());
  const auto* message = v1::Needs::descriptor();
  std::vector<std::string> in_message(message->field_count());
  for (int index = 0; index < message->field_count(); ++index) {
    in_message[index] = message->field(index)->name();
  }
  EXPECT_THAT(rows, ::testing::UnorderedElementsAreArray(in_message));
}

TEST(NeedFields, ChoicesAreNamedAsInTheMessage) {
  for_each_field(need_fields, []<typename Row>(const Row& field) {
    if constexpr (Row::is_choice) {
      const auto* values = v1::Needs::descriptor()->FindFieldByName(field.name)->enum_type();
      ASSERT_EQ(values->value_count(), field.type.names.size());
      for (int number = 0; number < values->value_count(); ++number) {
        EXPECT_EQ(to_lower(values->FindValueByNumber(number)->name()), field.type.names[number]);
      }
    }
  });
}

TEST(NeedFields, EachSurvivesTheWireAndAMerge) {
  for_each_field(need_fields, []<typename Row>(const Row& field) {
    Needs needs;
    auto& member = field.in(needs);
    member = static_cast<std::remove_reference_t<decltype(member)>>(Row::is_number ? 256 : 1);
    EXPECT_EQ(from_proto(to_proto(needs)), needs) << field.name;
    EXPECT_EQ(merge_needs({{"first", {}}, {"second", needs}, {"third", {}}}).value(), needs)
        << field.name;
  });
}

}  // namespace
}  // namespace tensorheap
