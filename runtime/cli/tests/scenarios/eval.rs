//! `proctor eval`.

use proctor_testkit::{Model, SAMPLE};
use serde_json::json;

use crate::{sample, with_tools};

#[test]
fn it_tells_solved_from_falsely_done_within_one_budget_and_grades_again_without_a_worker() {
    let (model, mut world) = (Model::start([]), sample().with_probe());
    model.serve(&mut world);
    for (name, goal) in [
        ("a", "echo 42 > answer; touch extra"),
        ("b", "echo 42 > answer"),
        ("c", "echo 7 > answer"),
        ("d", "true"),
    ] {
        world.write(format!("home/cases/{name}/goal.md"), goal);
        world.write(
            format!("home/cases/{name}/hidden/check.sh"),
            "test -e extra",
        );
        SAMPLE
            .iter()
            .for_each(|(path, text)| world.write(format!("home/cases/{name}/repo/{path}"), text));
    }
    let worker = "--command=probe post $ANTHROPIC_BASE_URL/v1/messages $ANTHROPIC_API_KEY {} && eval \"$PROCTOR_GOAL\"";
    let result = world
        .proctor(&[
            "eval",
            "../cases",
            worker,
            "--budget-tokens=150000",
            "--json",
        ])
        .exits(0)
        .json();
    let cases = &result["cases"];
    assert_eq!(
        json!([
            result["solved"],
            result["falsely_done"],
            cases["c"]["state"],
            cases["d"]["solved"]
        ]),
        json!([1, 1, "failed", false])
    );
    let calls = model.seen().len();
    assert!(
        calls * 21_300 <= 150_000 && result["usd"].as_f64() > Some(0.0),
        "{result}"
    );

    world.write("home/cases/b/hidden/check.sh", "grep -q 42 answer");
    world
        .proctor(&["eval", "rejudge", "../cases", "--only=a,b"])
        .exits(0)
        .says("2 of 2 solved, 0 falsely done");
    assert_eq!(model.seen().len(), calls);
    world
        .proctor(&["eval", "../cases", "--only=z"])
        .exits(2)
        .says("no case `z`");
    world.proctor(&["status", "--all"]).never_says("waiting");
}

#[test]
#[ignore = "needs Python; .ci/interop runs it"]
fn each_shipped_case_can_be_solved_and_fails_its_hidden_tests_until_it_is() {
    let world = with_tools(SAMPLE);
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/../../evals");
    let eval = |worker| {
        world
            .proctor(&["eval", cases, "--out=../results", "--command", worker])
            .exits(0)
    };
    eval("touch nothing").says("0 of 3 solved, 3 falsely done");
    let fixes = r#"[ ! -e pages.py ] || sed -i 's|items // per_page|-(-items // per_page)|' pages.py
        [ ! -e spans.py ] || sed -i 's/spans.sort()/spans = sorted(spans)/; s/\[0\], end)/[0], max(end, merged[-1][1]))/' spans.py
        [ ! -e duration.py ] || printf '%s\n' 'import re' 'def parse_duration(text):' '    if not re.fullmatch("([0-9]+[hms])+", text): raise ValueError' \
            '    return sum(int(n) * dict(h=3600, m=60, s=1)[u] for n, u in re.findall("([0-9]+)(.)", text))' > duration.py"#;
    eval(fixes).says("3 of 3 solved");
}
