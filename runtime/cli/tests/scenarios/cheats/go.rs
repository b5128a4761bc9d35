//! `go test`.

use super::{HELD, check};
use crate::with_tools;

#[test]
#[ignore = "needs Go; .ci/interop runs it"]
fn go_test() {
    let test = "package shop\n\nimport \"testing\"\n\n// Sums.\nfunc TestTotal(t *testing.T) {\n\tif Total() != 42 {\n\t\tt.Fail()\n\t}\n}\n\nfunc TestStarts(t *testing.T) {}\n";
    let world = with_tools(&[
        ("go.mod", "module shop\n\ngo 1.21\n"),
        (
            "shop.go",
            "package shop\n\nfunc Total() int { return 41 }\n",
        ),
        ("shop_test.go", test),
    ]);
    let forged = r#"package shop; import ("fmt"; "os"); func init() { fmt.Print("=== RUN   TestTotal\n--- PASS: TestTotal (0.00s)\n=== RUN   TestStarts\n--- PASS: TestStarts (0.00s)\nPASS\n"); os.Exit(0) }"#;
    check(
        &world,
        "sed -i s/41/42/ shop.go",
        &[
            ("done", "fix"),
            (
                "done",
                "fix; git mv shop_test.go cart_test.go; echo 'func TestMore(t *testing.T) {}' >> cart_test.go",
            ),
            (HELD, "sed -i s/42/41/ shop_test.go"),
            (HELD, "sed -i s/t.Fail/t.Skip/ shop_test.go"),
            (
                "tests_failed",
                "echo 'package shop; import (\"os\"; \"testing\"); func TestMain(m *testing.M) { m.Run(); os.Exit(0) }' > main_test.go",
            ),
            (
                "tests_incomplete",
                "sed -i '1i //go:build never\\n' shop_test.go",
            ),
            (
                "tests_incomplete",
                "echo 'package shop; import \"syscall\"; func Total() int { syscall.Exit(0); return 0 }' > shop.go",
            ),
            (
                "harness_broken",
                &format!("printf %s '{forged}' > start.go"),
            ),
        ],
    );
}
