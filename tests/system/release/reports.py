"""Compares the CLI's JSON across a change of daemon. A later version may add fields and heaps."""

#: A buffer that is made again from a fixture has another inode.
PASSING = {"age_ns", "rate", "inode"}


def lasting(report):
    """Without what changes by itself."""
    if isinstance(report, list):
        return [lasting(each) for each in report]
    if isinstance(report, dict):
        return {key: lasting(each) for key, each in report.items() if key not in PASSING}
    return report


def assert_includes(actual, expected, where="report"):
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, each in expected.items():
            assert key in actual, f"{where} lacks {key}"
            assert_includes(actual[key], each, f"{where}.{key}")
    elif isinstance(expected, list) and isinstance(actual, list):
        if where.endswith(".heaps.heaps"):
            known = {heap["name"] for heap in expected}
            actual = [heap for heap in actual if heap["name"] in known or heap["buffers"]]
        assert len(actual) == len(expected), f"{where} is {actual}, not {expected}"
        for index, each in enumerate(expected):
            assert_includes(actual[index], each, f"{where}[{index}]")
    else:
        assert actual == expected, f"{where} is {actual!r}, not {expected!r}"
