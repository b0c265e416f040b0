"""The release's own tests that pin something which has since been changed on purpose.

Each entry is a test, whose change makes it fail, and why. All the others must pass.
"""

from typing import Literal, NamedTuple


class Changed(NamedTuple):
    #: "Suite.Name" of a C++ test; "tests/FOLDER/FILE.py::NAME" of a Python one, in the release.
    test: str
    #: The test is left out wherever this part is new. "both": only where both are.
    #: "client alone": only where a new client has the release's daemon.
    part: Literal["client", "daemon", "both", "client alone"]
    reason: str


CHANGED = [
    Changed(
        "tests/python/test_layouts.py::test_stub_has_the_members_and_parameters_of_the_extension",
        "client",
        "It allows no new member or keyword, nor another order of keywords. "
        "test_own_suites.py checks that none of the release's is gone.",
    ),
    Changed(
        "Buffers.CacheReusesUnderANewIdAndZeroesOnRequest",
        "client alone",
        "It expects reuse under another layout or name. The client now leaves that to the daemon, "
        "and the release's gives new memory.",
    ),
    Changed(
        "tests/python/test_multiprocessing.py"
        "::test_a_buffer_released_behind_a_full_pipe_arrives_and_then_goes",
        "both",
        "It expects a shared buffer to be freed. It now returns to its creator's cache.",
    ),
    Changed(
        "tests/faults/test_bad_input.py::test_a_second_daemon_refuses_to_start_over_a_live_one",
        "both",
        "It ends by expecting a shared buffer to be freed. It now returns to its creator's cache.",
    ),
    Changed(
        "tests/protocol/test_rude_clients.py::test_one_that_sends_a_request_without_end",
        "both",
        "It counts on a bystander's `share` to reopen the idle connection that gRPC closes when it "
        "is short of memory. That call now goes on fd.sock, so the daemon has one socket fewer.",
    ),
    Changed(
        "tests/cli/test_dump.py::test_packed_images_in_every_byte_order",
        "both",
        "It takes each format with an R in its name for a byte order. RGB565 and Bayer are not.",
    ),
    Changed(
        "GivenPool.HandsOutEachBufferUnderItsIndex",
        "both",
        "It expects a pool of 3 to refuse depth 2 and hold 1. In a given pool, a `latest` queue "
        "now reserves nothing.",
    ),
    Changed(
        "Import.AFixedPoolRefusesASubscriberThatItCannotSuit",
        "both",
        "It expects a pool of 8 to refuse depth 20. In a given pool, a `latest` queue now reserves "
        "nothing.",
    ),
    Changed(
        "tests/faults/test_field_cases.py"
        "::test_a_subscriber_joins_a_pool_of_more_buffers_than_a_message_has_fds",
        "both",
        "It expects over 600 buffers for two queues of 300. Queues now share their buffers.",
    ),
    Changed(
        "tests/faults/test_bad_input.py::test_a_bad_allocation[an axis of 0]",
        "client",
        "It expects a tensor with an axis of 0 to be refused. Empty tensors are now allowed.",
    ),
    Changed(
        "tests/python/test_layouts.py::test_every_error_code_has_a_class_that_survives_pickling",
        "client",
        "It allows only the error codes in the release's header, and `request_failed` is new.",
    ),
    Changed(
        "tests/adapters/test_c_library.py::test_the_library_exports_exactly_what_the_header_declares",
        "client",
        "It allows no function beyond those in the release's header. The release's C tests and its "
        "example's binary show that none is gone.",
    ),
    Changed(
        "tests/cli/test_conventions.py::test_the_reference_names_every_command_and_option",
        "client",
        "It looks for today's options in the release's manual.",
    ),
    Changed(
        "tests/metrics/test_metrics.py::test_the_docs_list_every_metric_and_the_rules_use_no_other",
        "daemon",
        "It looks for today's metrics in the release's manual.",
    ),
]


def left_out(*, client, daemon):
    """The tests not to run with a client and a daemon of these ages."""
    new = {"client": client == "new", "daemon": daemon == "new", "both": client == daemon == "new"}
    new["client alone"] = new["client"] and not new["daemon"]
    return [entry.test for entry in CHANGED if new[entry.part]]
