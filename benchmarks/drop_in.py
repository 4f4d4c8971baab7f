"""scikit-learn's own tests of its neighbours, run against our classes.

They are read from the installed scikit-learn, with our classes in place of its three. It prints
each test that fails, with its reason. The guide lists the differences that these show.
"""

import collections
import os
import re
import sys
from typing import Any

import pytest
import sklearn.neighbors

import ihc_jax as ihc


class Tally:
    """A plugin that counts the tests that pass, and groups the others by their reason."""

    def __init__(self) -> None:
        self.passed = 0
        self.failed: collections.Counter[tuple[str, str]] = collections.Counter()

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.passed += report.when == "call" and report.passed
        if report.failed:
            name = re.sub(r".*::|\[.*", "", report.nodeid)
            self.failed[name, " ".join(report.longrepr.reprcrash.message.split())[:130]] += 1


def main() -> None:
    sklearn.neighbors.KNeighborsClassifier = ihc.KNNClassifier
    sklearn.neighbors.KNeighborsRegressor = ihc.KNNRegressor
    sklearn.neighbors.NearestNeighbors = ihc.NearestNeighbors
    tests = f"{sklearn.neighbors.__path__[0]}/tests/test_neighbors.py"
    # An empty configuration keeps out this project's own, in which a warning is an error.
    options = [
        "-c",
        os.devnull,
        "-p",
        "no:cacheprovider",
        "--tb=no",
        "-qq",
        "-rN",
        "--disable-warnings",
        *sys.argv[1:],
    ]
    pytest.main([tests, *options], [tally := Tally()])
    for (name, reason), count in sorted(tally.failed.items()):
        print(f"{count:3} {name}: {reason}")
    print(f"{tally.passed} passed, and {tally.failed.total()} failed.")


if __name__ == "__main__":
    main()
