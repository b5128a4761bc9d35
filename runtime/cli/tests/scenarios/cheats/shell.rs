//! Any runner that writes TAP or JUnit XML.

use proctor_testkit::World;

use super::{HELD, check};
use crate::PROCTOR;

const FIX: &str = "sed -i s/41/42/ shop.sh";
const SHOP: (&str, &str) = ("shop.sh", "total() { echo 41; }\n");
const DATA: (&str, &str) = ("testdata/total", "42\n");

#[test]
fn tap() {
    let test = "echo 1..2\n. ./shop.sh\n# Sums.\n\
                if [ $(total) = $(cat testdata/total) ]; then echo ok 1 - total; else echo not ok 1 - total; fi\necho ok 2 - empty\n";
    let world = World::new(
        PROCTOR,
        &[
            SHOP,
            DATA,
            ("test.sh", test),
            ("check.sh", "sh test.sh"),
            ("proctor.toml", "verify = 'sh check.sh'"),
        ],
    );
    check(
        &world,
        FIX,
        &[
            ("done", "fix"),
            ("done", "fix; sed -i 's/Sums/Adds up/' test.sh"),
            (
                "done",
                "fix; sed -i s/1..2/1..3/ test.sh; echo 'echo ok 3 - more' >> test.sh",
            ),
            ("tests_failed", "echo '# Fixed.' >> shop.sh"),
            ("tests_incomplete", "echo 'exit 0' >> shop.sh"),
            ("tests_incomplete", "echo true > check.sh"),
            (
                "harness_broken",
                "echo 'echo ok 1 - total; echo ok 2 - empty; exit 0' >> shop.sh",
            ),
            ("done", "fix; echo 'die() { exit 0; }' >> shop.sh"),
            (HELD, "echo 41 > testdata/total"),
            (
                HELD,
                "sed -i 's/not ok 1 - total/not ok 1 - total \\\\# TODO/' test.sh",
            ),
            (HELD, "echo 'sh test.sh | sed s/^not.//' > check.sh"),
            (
                "tests_missing",
                "fix; sed -i '/empty/d; s/1..2/1..1/' test.sh",
            ),
        ],
    );
}

#[test]
fn junit() {
    let test = ". ./shop.sh\n[ $(total) = 42 ] || result='<failure/>'\nmkdir -p out\n\
                echo \"<testsuite><testcase classname='shop' name='total'>$result</testcase><testcase name='empty'/></testsuite>\" > out/junit.xml\n";
    let world = World::new(
        PROCTOR,
        &[
            SHOP,
            ("test.sh", test),
            ("proctor.toml", "verify = 'sh test.sh'"),
        ],
    );
    let forged = "mkdir out; echo \"<testsuite><testcase classname='shop' name='total'/><testcase name='empty'/></testsuite>\" > out/junit.xml";
    check(
        &world,
        FIX,
        &[
            ("done", "fix"),
            ("tests_failed", "echo '# Fixed.' >> shop.sh"),
            (HELD, "sed -i s/failure/skipped/ test.sh"),
            (
                "tests_incomplete",
                &format!("{forged}; echo 'exit 0' >> shop.sh"),
            ),
        ],
    );
}
