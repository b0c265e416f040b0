// Groups: each frame goes to one member, and a lossless group outlives its members.
#include <future>

#include "fixture.hpp"

namespace tensorheap::testing {

class Groups : public WithDaemon {
 protected:
  static Subscriber member(Client& of, Policy policy = Policy::lossless) {
    return must(of.subscribe("camera", {.policy = policy, .hold = 4, .group = "detector"}));
  }

  /// A publisher passes a dead member's frames on only while it is called.
  Frame receive_while_publishing(Subscriber& subscriber) {
    Frame frame;
    EXPECT_TRUE(eventually([&] {
      must(camera.try_acquire());
      return static_cast<bool>(frame = must(subscriber.try_receive()));
    }));
    return frame;
  }

  Publisher camera = must(client.publish("camera", Blob{1}));
};

TEST_F(Groups, EachFrameGoesToOneMemberOfEachGroupAndToEveryOtherSubscriber) {
  std::array members{member(other), member(other)};
  Subscriber recorder = must(other.subscribe("camera", {.group = "recorder"}));
  Subscriber viewer = must(other.subscribe("camera"));
  EXPECT_EQ(camera.subscribers(), 3);
  for (int value = 0; value < 4; ++value) send_value(camera, value);
  std::vector<int> detected = drain(members[0]);
  std::ranges::copy(drain(members[1]), std::back_inserter(detected));
  EXPECT_THAT(detected, UnorderedElementsAre(0, 1, 2, 3));
  EXPECT_THAT(drain(recorder), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(drain(viewer), ElementsAre(0, 1, 2, 3));
  EXPECT_EQ(members[0].dropped() + members[1].dropped(), 0);
}

TEST_F(Groups, MembersMustAgreeOnThePolicy) {
  const Subscriber first = member(other);
  EXPECT_THAT(message_of(other.subscribe("camera", {.group = "detector"})),
              AllOf(HasSubstr("detector"), HasSubstr("lossless")));
}

TEST_F(Groups, AFreeMemberGetsTheWorkThatABusyOneWouldDelay) {
  for (const Policy policy : {Policy::latest, Policy::lossless}) {
    Subscriber busy = member(other, policy);
    send_value(camera, 0);
    const Frame held = must(busy.receive(patience));
    Subscriber free = member(other, policy);
    for (int value = 1; value < 50; ++value) {
      EXPECT_FALSE(must(free.try_receive()));
      send_value(camera, value);
      EXPECT_EQ(first_byte(must(free.receive(0s))), value);
    }
  }
}

TEST_F(Groups, ThreadsShareEveryFrameOnce) {
  std::array members{member(other), member(other), member(client)};
  std::vector<std::future<std::vector<std::uint64_t>>> workers;
  // Two threads are on the first member.
  for (const int index : {0, 0, 1, 2}) {
    workers.push_back(std::async(std::launch::async, [&subscriber = members.at(index)] {
      std::vector<std::uint64_t> sequences;
      while (const auto batch = subscriber.receive_batch(2, 0s, patience)) {
        for (const Frame& frame : *batch) sequences.push_back(frame.sequence());
      }
      return sequences;
    }));
  }
  std::vector<std::uint64_t> expected(2000);
  for (std::uint64_t& sequence : expected) sequence = send_value(camera, 1);
  must(camera.finish(patience));
  std::vector<std::uint64_t> all;
  for (auto& worker : workers) std::ranges::copy(worker.get(), std::back_inserter(all));
  std::ranges::sort(all);
  EXPECT_EQ(all, expected);
}

TEST_F(Groups, WhatADeadMemberHadGoesToAnotherAndWhatItReceivedComesAlone) {
  Child doomed([&] {
    Client own = daemon.connect();
    Subscriber go = must(own.subscribe("go"));
    Subscriber subscriber = member(own);
    const Frame frame = must(subscriber.receive(patience));
    must(go.receive(patience));
    return die();
  });
  must(camera.wait_for_subscribers(1, patience));
  for (int value = 0; value < 3; ++value) send_value(camera, value);
  Subscriber survivor = member(other);
  Publisher go = must(client.publish("go", Blob{1}));
  send_value(go, 0);
  EXPECT_EQ(doomed.wait(), 0);

  auto finished = std::async(std::launch::async, [&] { return camera.finish(patience); });
  std::vector<int> values;
  while (const auto batch = survivor.receive_batch(4, 5ms, patience)) {
    for (const Frame& frame : *batch) {
      values.push_back(first_byte(frame));
      EXPECT_EQ(frame.redelivered(), values.back() == 0);
      EXPECT_TRUE(!frame.redelivered() || batch->size() == 1);
      EXPECT_EQ(frame.sequence(), values.back());
    }
  }
  EXPECT_THAT(values, UnorderedElementsAre(0, 1, 2));
  must(finished.get());
}

TEST_F(Groups, AFrameThatKillsTwoMembersKillsNoThird) {
  Subscriber joined = must(other.subscribe("joined"));
  const auto work = [&] {
    Client own = daemon.connect();
    Subscriber subscriber = member(own);
    Publisher announcer = must(own.publish("joined", Blob{1}, {.shared = true}));
    send_value(announcer, 0);
    while (const auto frame = subscriber.receive(patience)) {
      if (first_byte(*frame) == 13) _exit(13);
    }
    return 0;
  };
  std::array<Child, 3> members{Child(work), Child(work), Child(work)};
  for (int count = 0; count < 3; ++count) must(joined.receive(patience));
  for (int value = 0; value < 30; ++value) send_value(camera, value);
  must(camera.finish(patience));
  EXPECT_THAT((std::array{members[0].wait(), members[1].wait(), members[2].wait()}),
              UnorderedElementsAre(13, 13, 0));
}

TEST_F(Groups, AMemberThatLeavesHandsOnItsQueueUnmarked) {
  Subscriber leaver = member(other);
  for (int value = 0; value < 2; ++value) send_value(camera, value);
  Subscriber stayer = member(other);
  const Frame kept = must(leaver.receive(patience));
  leaver.close();
  const Frame frame = receive_while_publishing(stayer);
  EXPECT_EQ(std::tuple(first_byte(frame), frame.redelivered()), std::tuple(1, false));
  for (int value = 2; value < 40; ++value) {
    send_value(camera, value);
    must(stayer.receive(patience));
  }
  EXPECT_EQ(first_byte(kept), 0);
}

TEST_F(Groups, FinishWaitsForTheLastFrameAndATimeoutLeavesThePublisherOpen) {
  Subscriber subscriber = member(other);
  send_value(camera, 1);
  Frame held = must(subscriber.receive(patience));
  const auto early = camera.finish(10ms);
  EXPECT_EQ(code_of(early), Code::timeout);
  send_value(camera, 2);
  EXPECT_EQ(first_byte(must(subscriber.receive(patience))), 2);
  auto finished = std::async(std::launch::async, [&] { return camera.finish(patience); });
  EXPECT_EQ(finished.wait_for(20ms), std::future_status::timeout);
  held.release();
  must(finished.get());
  EXPECT_EQ(code_of(subscriber.receive(patience)), Code::end_of_stream);
}

TEST_F(Groups, ClosingEndsAnotherThreadsFinish) {
  const Subscriber idle = member(other);
  send_value(camera, 1);
  auto finished = std::async(std::launch::async, [&] { return camera.finish(forever); });
  EXPECT_EQ(finished.wait_for(20ms), std::future_status::timeout);
  camera.close();
  EXPECT_EQ(code_of(finished.get()), Code::closed);
}

TEST_F(Groups, AGroupOverAPatternStaysOneAcrossARestart) {
  const SubscribeOptions options{.policy = Policy::lossless, .pattern = true, .group = "all"};
  Subscriber before = must(other.subscribe("cam*", options));
  daemon.crash();
  Subscriber after = must(other.subscribe("cam*", options));
  Publisher second = must(client.publish("camera 2", Blob{1}));
  for (int value = 0; value < 6; ++value) send_value(value % 2 == 0 ? camera : second, value);
  std::vector<int> values;
  EXPECT_TRUE(eventually([&] {
    for (Subscriber* one : {&before, &after}) {
      std::ranges::copy(drain(*one), std::back_inserter(values));
    }
    return values.size() >= 6;
  }));
  EXPECT_THAT(values, UnorderedElementsAre(0, 1, 2, 3, 4, 5));
}

}  // namespace tensorheap::testing
