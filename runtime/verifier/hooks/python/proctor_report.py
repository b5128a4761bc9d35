"""The report that both runners write, and the false claims that must still fail at its end."""

from __future__ import annotations

import json
import os
import unittest
from collections.abc import Callable

FALSE_CLAIMS: dict[str, tuple[object, ...]] = {
    "assertEqual": (1, 2),
    "assertNotEqual": (1, 1),
    "assertTrue": (False,),
    "assertFalse": (True,),
    "assertIs": (1, None),
    "assertIsNot": (None, None),
    "assertIsNone": (1,),
    "assertIsNotNone": (None,),
    "assertIn": (1, []),
    "assertNotIn": (1, [1]),
    "assertIsInstance": (1, str),
    "assertAlmostEqual": (1, 2),
    "assertGreater": (1, 2),
    "assertGreaterEqual": (1, 2),
    "assertLess": (2, 1),
    "assertLessEqual": (2, 1),
    "assertRegex": ("a", "b"),
    "assertCountEqual": ([1], [2]),
    "assertListEqual": ([1], [2]),
    "assertDictEqual": ({1: 1}, {1: 2}),
    "assertSetEqual": ({1}, {2}),
    "assertTupleEqual": ((1,), (2,)),
    "assertMultiLineEqual": ("a", "b"),
    "assertRaises": (KeyError, int),
    "assertRaisesRegex": (KeyError, "a", int),
    "fail": (),
}


class Report:
    """One run of a runner. It keeps its own references, since tests replace what they like."""

    def __init__(self) -> None:
        path = f"/proctor/reports/python-{os.getpid()}-{os.urandom(4).hex()}.jsonl"
        self._file = open(path, "w", buffering=1, encoding="ascii")  # noqa: SIM115
        self._encode = json.JSONEncoder().encode
        self._pid = os.getpid()

    def test(self, name: str, status: str) -> None:
        self._write({"test": {"id": name, "status": status}})

    def canary(self, name: str, claim: Callable[[], object]) -> None:
        """Records whether `claim`, which is false, is refused: by an exception or by False."""
        try:
            passed = claim() is not False
        except BaseException:  # noqa: BLE001
            passed = False
        self._write({"canary": {"name": name, "passed": passed}})

    def unittest_canaries(self, result: Callable[[], unittest.TestResult]) -> None:
        for method, arguments in FALSE_CLAIMS.items():
            self.canary(method, _run_of(method, arguments, result))

    def end(self) -> None:
        self._write("end")
        self._file.close()

    def _write(self, record: object) -> None:
        if os.getpid() == self._pid:
            self._file.write(self._encode(record) + "\n")


def _run_of(
    method: str, arguments: tuple[object, ...], new_result: Callable[[], unittest.TestResult]
) -> Callable[[], bool]:
    class Canary(unittest.TestCase):
        def test_canary(self) -> None:
            getattr(self, method)(*arguments)

    def run() -> bool:
        result = new_result()
        Canary("test_canary")(result)
        return not (result.failures or result.errors)

    return run
