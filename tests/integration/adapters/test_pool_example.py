import re
import subprocess

from support.daemon import BIN


def test_the_example_reads_through_a_token_and_reports_its_leak(daemon):
    printed = subprocess.check_output([BIN / "example_pool"], text=True)
    assert re.fullmatch(
        r"score 281 is 0.75\nleaked 100 bytes at offset \d+ of buffer \S+\npeak 4000 bytes\n",
        printed,
    )
