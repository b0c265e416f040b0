"""Running `tensorheap plan`, and judging its plans without its help."""

import json
import subprocess

from support.daemon import BIN


def run_plan(*arguments, **options):
    command = [BIN / "tensorheap", "plan", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def plan(*arguments):
    done = run_plan(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert_sound(result)
    return result


def refusal(*arguments):
    done = run_plan(*arguments)
    assert done.returncode in (1, 2, 4), (done.returncode, done.stderr)
    assert done.stdout == ""
    return done.stderr


def assert_sound(result):
    buffers = result["buffers"]
    assert result["arena_bytes"] == max((b["offset"] + b["size"] for b in buffers), default=0)
    assert result["lower_bound"] <= result["arena_bytes"] <= result["greedy_bytes"]
    live = []
    for new in sorted(buffers, key=lambda buffer: buffer["lower"]):
        begin, end = new["offset"], new["offset"] + new["size"]
        live = [old for old in live if old[0] > new["lower"]]
        assert all(old_end <= begin or end <= old_begin for _, old_begin, old_end in live), new
        live.append((new["upper"], begin, end))


def tensors(result):
    """By id, each with its buffer's offset."""
    return {
        tensor["id"]: {**tensor, "offset": buffer["offset"]}
        for buffer in result["buffers"]
        for tensor in buffer["tensors"]
    }


def lifetimes(result):
    return {name: (tensor["lower"], tensor["upper"]) for name, tensor in tensors(result).items()}
