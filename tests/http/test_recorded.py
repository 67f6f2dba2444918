"""The answers that kube-apiserver gave, over HTTP."""

import sys

from processes import ROOT, run


def test_every_recorded_answer_is_the_same(start):
    stowage = start()
    output = run([sys.executable, "-B", "replay.py", "--http", stowage.address], ROOT / "conformance", seconds=600)
    assert output.endswith(" passed, 0 failed\n")
