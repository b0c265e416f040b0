// The rings under the C++ memory model, which allows what Arm does and x86-64 does not.
#include <gtest/gtest.h>

#include "scenarios.hpp"

namespace tensorheap::model {
namespace {

constexpr Traffic short_of_room{.frames = 4, .buffers = 4, .holds_last = true};
constexpr Traffic short_of_buffers{.buffers = 1};
constexpr Traffic latest{.when_full = WhenFull::drop_then_push, .frames = 4};

// A stream has too many orders to try them all. These runs are five times as many as it takes to
// catch each weakened order below.
constexpr unsigned random_runs = 5000;

void expect_no_fault(const std::function<std::unique_ptr<Scenario>()>& make, const Search& search) {
  const Outcome outcome = explore(make, search);
  EXPECT_EQ(outcome.fault, Fault::none) << outcome.report;
  EXPECT_GT(outcome.runs, 1);
}

void expect_no_fault(const Traffic& traffic) {
  expect_no_fault([&] { return stream(traffic); }, {.runs = random_runs});
}

TEST(Ordering, APublisherThatWaitsForRoom) { expect_no_fault(short_of_room); }

TEST(Ordering, APublisherThatWaitsForItsOnlyBuffer) { expect_no_fault(short_of_buffers); }

TEST(Ordering, TheOldestFrameGoesToOneSideOnly) { expect_no_fault(latest); }

TEST(Ordering, BothSidesPoll) {
  for (Traffic traffic : {short_of_room, short_of_buffers, latest}) {
    traffic.polls = true;
    expect_no_fault(traffic);
  }
}

TEST(Ordering, AFrameIsDroppedAfterTheNextIsQueued) {
  expect_no_fault({.when_full = WhenFull::push_then_drop, .frames = 4});
}

TEST(Ordering, AQueueIsTakenBackAndSentAgain) { expect_no_fault({.depth = 2, .requeues = true}); }

TEST(Ordering, WhatIsInTheOverflowComesWithItsFrame) {
  expect_no_fault({.when_full = WhenFull::drop_then_push, .frames = 4, .full_metadata = true});
}

TEST(Ordering, AnEventLoopIsWoken) {
  Traffic traffic = latest;
  traffic.wake_by = abi::wake_by_socket;
  traffic.last_look = LastLook::has_frame;
  expect_no_fault(traffic);
}

TEST(Ordering, AWaitThatEndsInAnAttemptToReceiveIsWoken) {
  Traffic traffic = latest;
  traffic.wake_by = abi::wake_by_socket;
  traffic.last_look = LastLook::peek;
  expect_no_fault(traffic);
}

TEST(Ordering, ASleeperOnTwoLinksIsWoken) {
  expect_no_fault(two_links, {.runs = random_runs});
  expect_no_fault(two_links, {.preemptions = 1});
}

TEST(Ordering, ASleeperIsWokenByItsOwnProcess) {
  expect_no_fault(woken_from_within, {.preemptions = 4});
}

// The model is worth only what it can catch: each order that the protocol rests on is weakened by
// one step, and must fail.

template <auto Member>
bool is(const void* word) {
  return word == &(first_link().*Member);
}
constexpr auto head = is<&abi::Link::head>;
constexpr auto returned = is<&abi::Link::returned>;
constexpr auto wake = is<&abi::Link::wake>;
constexpr auto waits = is<&abi::Link::publisher_waits>;

struct Weakened {
  const char* name;
  Traffic traffic;
  Weakening weakening;
};

Fault fault_of(const Weakened& one) {
  return explore([&] { return stream(one.traffic); },
                 {.runs = random_runs / 5, .weakening = one.weakening})
      .fault;
}

using enum std::memory_order;

TEST(Ordering, WithoutReleaseOrAcquireDataIsStaleOrRaces) {
  for (const Weakened& one : std::initializer_list<Weakened>{
           {"storing a ticket", latest, {is_ticket, Access::store, relaxed}},
           {"loading a ticket", latest, {is_ticket, Access::load, relaxed}},
           {"taking, without release", latest, {head, Access::update, acquire}},
           {"dropping, without acquire", latest, {head, Access::update, release}},
           {"loading head", short_of_room, {head, Access::load, relaxed}},
           {"storing returned", short_of_buffers, {returned, Access::store, relaxed}},
           {"loading returned", short_of_buffers, {returned, Access::load, relaxed}},
       }) {
    Weakened polled = one;
    // Or a lost wake-up could end the search first.
    polled.traffic.polls = true;
    const Fault fault = fault_of(polled);
    EXPECT_TRUE(fault == Fault::data_race || fault == Fault::failed_check) << one.name;
  }
}

TEST(Ordering, WithoutSequentialConsistencyAWakeUpIsLost) {
  for (const Weakened& one : std::initializer_list<Weakened>{
           {"storing a ticket", latest, {is_ticket, Access::store, release}},
           {"loading a ticket", latest, {is_ticket, Access::load, acquire}},
           {"setting wake", latest, {wake, Access::update, acq_rel}},
           {"loading wake", latest, {wake, Access::load, acquire}},
           {"taking", short_of_room, {head, Access::update, acq_rel}},
           {"loading head", short_of_room, {head, Access::load, acquire}},
           {"storing returned", short_of_buffers, {returned, Access::store, release}},
           {"loading returned", short_of_buffers, {returned, Access::load, acquire}},
           {"setting publisher_waits", short_of_buffers, {waits, Access::update, acq_rel}},
           {"loading publisher_waits", short_of_buffers, {waits, Access::load, acquire}},
       }) {
    EXPECT_EQ(fault_of(one), Fault::deadlock) << one.name;
  }
}

}  // namespace
}  // namespace tensorheap::model
