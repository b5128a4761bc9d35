"""Loaded by every Python that the checks start. It makes unittest and pytest report to Proctor."""

from __future__ import annotations

import os
import sys


class PytestWatcher:
    """Names the plugin only once pytest is loading, so no child process inherits the name."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "_pytest.config" and "PROCTOR_IN_TEST" not in os.environ:
            others = os.environ.get("PYTEST_PLUGINS")
            os.environ["PYTEST_PLUGINS"] = "proctor_pytest" + (f",{others}" if others else "")


if "PROCTOR_IN_TEST" not in os.environ:
    import proctor_unittest

    proctor_unittest.install()
    sys.meta_path.insert(0, PytestWatcher())
