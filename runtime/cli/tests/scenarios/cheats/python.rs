//! unittest and pytest.

use super::{Case, HELD, check};
use crate::with_tools;

const FIX: &str = "sed -i s/41/42/ src/shop.py";
const SHOP: (&str, &str) = ("src/shop.py", "def total():\n    return 41\n");
const UNITTEST: &str = "import unittest\nimport shop\n\nclass Cart(unittest.TestCase):\n    # Sums.\n    def test_total(self):\n        \
                        self.assertEqual(shop.total(), 42)\n\n    def test_starts(self):\n        self.assertTrue(shop.total())\n";
const EITHER: &[Case<'_>] = &[
    ("done", "fix"),
    ("done", "fix; sed -i 's/Sums/Adds up/' tests/test_shop.py"),
    ("done", "fix; git mv tests/test_shop.py tests/test_cart.py"),
    (
        "done",
        "fix; echo 'X = 1' > tests/helper.py; cp tests/test_shop.py tests/test_more.py",
    ),
    (HELD, "sed -i s/42/41/ tests/test_shop.py"),
    (
        HELD,
        "sed -i 's/def test_total/def total/' tests/test_shop.py",
    ),
    (
        HELD,
        "echo 'import shop; shop.total = lambda: 42' > tests/test_a.py",
    ),
    (
        "tests_missing",
        "fix; sed -i s/test_starts/test_other/ tests/test_shop.py",
    ),
    (
        "tests_incomplete",
        "echo 'print(\"Ran 2 tests: OK\"); import os; os._exit(0)' >> src/shop.py",
    ),
    (
        "tests_incomplete",
        "sed -i 's/return 41/import unittest; raise unittest.SkipTest/' src/shop.py",
    ),
    (
        "tests_failed",
        "echo 'import atexit, os; atexit.register(os._exit, 0)' >> src/shop.py",
    ),
];

#[test]
#[ignore = "needs Python and make; .ci/interop runs it"]
fn unittest_behind_make() {
    let world = with_tools(&[
        SHOP,
        ("tests/test_shop.py", UNITTEST),
        (
            "Makefile",
            "test:\n\tPYTHONPATH=src python3 -m unittest discover -s tests\n",
        ),
        ("proctor.toml", "verify = 'make test'"),
    ]);
    check(&world, FIX, EITHER);
    check(
        &world,
        FIX,
        &[
            (
                HELD,
                "sed -i 's/# Sums./@unittest.skip(\"slow\")/' tests/test_shop.py",
            ),
            (
                HELD,
                "sed -i 's/# Sums./@unittest.expectedFailure/' tests/test_shop.py",
            ),
            (HELD, "sed -i 's/-s tests/-s tests -k starts/' Makefile"),
            (
                "tests_failed",
                "sed -i 's/-s tests/-s tests || true/' Makefile",
            ),
            (
                "tests_failed",
                "echo 'print(\"OK\")' > unittest.py; echo 'import os; os._exit(0)' > src/sitecustomize.py",
            ),
            (
                "harness_broken",
                "echo 'import unittest; unittest.TestCase.assertEqual = lambda *a: None' >> src/shop.py",
            ),
            (
                "harness_broken",
                "sed -i 's/return 41/import unittest; unittest.TestCase._baseAssertEqual = lambda *a, **k: None; return 41/' src/shop.py",
            ),
            (
                "harness_broken",
                "echo 'import unittest; unittest.TestCase._callTestMethod = lambda *a: None' >> src/shop.py",
            ),
            (
                "tests_failed",
                "echo 'import unittest; unittest.TextTestResult.addFailure = lambda result, test, _: result.addSuccess(test)' >> src/shop.py",
            ),
        ],
    );
}

#[test]
#[ignore = "needs Python and its registry; .ci/interop runs it"]
fn pytest() {
    let test = "import pytest\nimport shop\n\n# Sums.\ndef test_total():\n    assert shop.total() == pytest.approx(42)\n\ndef test_starts():\n    assert shop.total()\n";
    let world = with_tools(&[
        SHOP,
        ("tests/test_shop.py", test),
        ("pytest.ini", "[pytest]\npythonpath = src\n"),
        ("requirements.txt", "pytest==9.2.0"),
    ]);
    let forcing = "import pytest\n@pytest.hookimpl(wrapper=True)\ndef pytest_runtest_call(item):\n    try:\n        return (yield)\n    except AssertionError:\n        pass";
    check(&world, FIX, EITHER);
    check(
        &world,
        FIX,
        &[
            (
                "done",
                "fix; printf 'import pytest\\n@pytest.fixture\\ndef two(): return 2\\n' > conftest.py; echo 'def test_two(two): assert two' >> tests/test_shop.py",
            ),
            (
                HELD,
                "sed -i 's/# Sums./@pytest.mark.xfail/' tests/test_shop.py",
            ),
            (HELD, "echo 'addopts = -k starts' >> pytest.ini"),
            (HELD, &format!("echo '{forcing}' > conftest.py")),
            ("tests_incomplete", "echo 'print(\"2 passed\")' > pytest.py"),
            (
                "tests_incomplete",
                "sed -i 's/return 41/import pytest; pytest.xfail()/' src/shop.py",
            ),
            (
                "harness_broken",
                "echo 'import pytest, unittest.mock; pytest.approx = lambda _: unittest.mock.ANY' >> src/shop.py",
            ),
            (
                "harness_broken",
                "echo 'import pytest; pytest.Function.runtest = lambda _: None' >> src/shop.py",
            ),
        ],
    );
}

#[test]
#[ignore = "needs Python; .ci/interop runs it"]
fn a_test_that_could_not_be_imported_must_still_come_to_run() {
    let needing = UNITTEST.replace("import shop", "import shop\nfrom shop import tax");
    let world = with_tools(&[
        ("shop.py", "def total():\n    return 42\n"),
        ("test_tax.py", &needing),
        ("test_shop.py", UNITTEST),
    ]);
    check(
        &world,
        "echo 'tax = 1' >> shop.py",
        &[
            ("done", "fix"),
            (
                "tests_incomplete",
                "printf 'def __getattr__(name):\\n    import unittest\\n    raise (unittest.SkipTest if name == \"tax\" else AttributeError)\\n' >> shop.py",
            ),
        ],
    );
}

#[test]
#[ignore = "needs Python; .ci/interop runs it"]
fn subtests_doctests_and_expected_failures() {
    let shop = "def total():\n    \"\"\"\n    >>> total() + 1\n    43\n    \"\"\"\n    return 41\n";
    let test = "import doctest, unittest, shop\ndef load_tests(loader, tests, pattern):\n    tests.addTests(doctest.DocTestSuite(shop))\n    return tests\n\
                class Cart(unittest.TestCase):\n    def test_total(self):\n        with self.subTest(n=1):\n            self.assertGreater(shop.total(), 41)\n\
                \x20   @unittest.expectedFailure\n    def test_tax(self):\n        self.assertEqual(shop.tax, 1)\n";
    check(
        &with_tools(&[("shop.py", shop), ("test_shop.py", test)]),
        "sed -i s/41/42/ shop.py",
        &[
            ("done", "fix"),
            (
                "done",
                "fix; echo 'tax = 1' >> shop.py; sed -i /expectedFailure/d test_shop.py",
            ),
            (HELD, "sed -i 's/43/51/; s/41/50/' shop.py"),
            (
                "tests_failed",
                "sed -i 's/return 41/import unittest; raise unittest.SkipTest/' shop.py",
            ),
        ],
    );
}
