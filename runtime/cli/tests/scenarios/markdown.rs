//! The board as Markdown files.

use proctor_testkit::{FIX, World};
use serde_json::{Value, json};

use crate::sample;

fn shown(world: &World, id: &str) -> Value {
    world
        .proctor(&["task", "show", id, "--json"])
        .exits(0)
        .json()
}

#[test]
fn another_board_gets_all_of_it_but_no_done_that_git_does_not_bear_out() {
    let (world, other) = (sample(), sample());
    let mut ann = world.agent("ann");
    ann.call("task_create", json!({"title": "a: \"b\" #1", "kind": "note", "description": "---\nx: 1\n\n    code", "priority": -2, "labels": ["no"], "checklist": ["[x] é"], "source": "s"}));
    ann.call(
        "task_create",
        json!({"title": "Child", "parent": 1, "owns": ["*.rs"]}),
    );
    let seq = ann.call(
        "post",
        json!({"task": 1, "kind": "risk", "body": " two\n\nlines\n"}),
    )["seq"]
        .take();
    ann.call("post", json!({"task": 1, "body": "Reply", "reply_to": seq}));
    world.sh("for n in 1 2; do printf \"\\377$n\" > ../a; proctor task attach 1 ../a; done");
    world.run(FIX).exits(0);
    world.sh("proctor task export");
    world
        .proctor(&["task", "sync"])
        .exits(0)
        .says("nothing has changed");

    other.sh(&format!("cp -r {}/.proctor .", world.repo.display()));
    other
        .proctor(&["task", "import"])
        .exits(0)
        .says("it is open here");
    let comparable = |mut task: Value| {
        (task["repository"], task["updated"]) = Default::default();
        task["comments"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|own| {
                (own["seq"], own["reply_to"]) = (Value::Null, own["reply_to"].is_null().into())
            });
        task
    };
    for id in ["1", "2"] {
        assert_eq!(comparable(shown(&other, id)), comparable(shown(&world, id)));
    }
    other.sh("[ \"$(proctor task artifact 1 a --version=1)\" = \"$(printf '\\3771')\" ]");
    assert_eq!(shown(&other, "3")["state"], "open");

    let forged = format!(
        "---\ntitle: T\nstate: done\nresult: {{branch: main, commit: '{0}', tip: '{0}'}}\n---",
        other.sh("git rev-parse HEAD")
    );
    other.write("home/forged.md", &forged);
    other
        .proctor(&["task", "import", "../forged.md"])
        .exits(0)
        .says("it is open here");
}

#[test]
fn two_boards_that_share_files_through_git_lose_nothing_and_come_to_rest() {
    let (ours, theirs) = (sample(), sample());
    let pull = |to: &World, from: &World| {
        to.sh(&format!(
            "git -c safe.directory='*' pull -q --no-rebase {} main; proctor task sync --commit",
            from.repo.display()
        ))
    };
    ours.sh("proctor task create One; proctor task create Two; proctor task sync --commit");
    theirs.sh(&format!(
        "git fetch -q {} main; git reset -q --hard FETCH_HEAD",
        ours.repo.display()
    ));
    ours.sh(
        "proctor task edit 1 --title=Renamed; proctor task create Ours; proctor task sync --commit",
    );
    assert_eq!(
        theirs.sh("proctor task sync >&2; git status --porcelain"),
        ""
    );
    theirs.sh("proctor task create Theirs; proctor task create Child --depends-on=3; proctor task comment 2 Remark
        proctor task attach 2 answer; proctor task sync --commit");
    pull(&ours, &theirs);
    pull(&theirs, &ours);
    ours.sh("proctor task edit 2 --priority=5; proctor task delete 3; proctor task sync --commit");
    ours.sh(&format!(
        "proctor run --task=1 --command='{FIX}'; proctor land 1; proctor task sync --commit"
    ));
    pull(&theirs, &ours);
    assert_eq!(pull(&ours, &theirs), "nothing has changed");
    assert_eq!(
        ours.sh("git rev-parse HEAD"),
        theirs.sh("git rev-parse HEAD")
    );

    for world in [&ours, &theirs] {
        let find = |title: &str| {
            shown(
                world,
                world.proctor(&["task", "list", title, "--json"]).task()["id"]
                    .as_str()
                    .unwrap(),
            )
        };
        assert_eq!(find("Child")["depends_on"], json!([find("Theirs")["id"]]));
        let two = find("Two");
        assert_eq!(
            json!([
                find("Renamed")["state"],
                two["priority"],
                two["comments"][0]["body"],
                two["artifacts"]
            ]),
            json!(["done", 5, "Remark", {"answer": 1}])
        );
        world.proctor(&["task", "list"]).never_says("Ours");
    }
    ours.sh("proctor task purge 3; proctor task sync; test ! -e .proctor/tasks/3-ours.md");
}

#[test]
fn files_as_people_write_them_are_taken_once_and_a_bad_one_changes_nothing() {
    let world = sample();
    world.write("home/cards/a.md", "\u{feff}--- \r\nTitle: Café\r\nlabels: bug, ui\r\n---\r\nText\r\n\r\n<!-- checklist -->\r\n* [X] one\r\n");
    world.write("home/cards/b.md", "# Plain\n\nNo front matter");
    world.write("home/cards/README.md", "About these");
    for (text, why) in [
        ("---\ntitle: T\npriorty: 1\n---", "priorty"),
        ("---\ntitle: [\n---", "line 2"),
        ("---\ntitle: T", "closing"),
        ("Words", "needs a `title`"),
        ("---\ntitle: T\nparent: 99\n---", "no task 99"),
    ] {
        world.write("home/cards/c.md", text);
        world
            .proctor(&["task", "import", "../cards"])
            .exits(2)
            .says("c.md")
            .says(why);
    }
    assert_eq!(world.sh("rm ../cards/c.md; proctor task log"), "");
    world.sh("proctor task import ../cards; proctor task import ../cards");
    let tasks = world.proctor(&["task", "list", "--json"]).json()["tasks"].take();
    let fields: Value = tasks
        .as_array()
        .unwrap()
        .iter()
        .map(|task| {
            json!([
                task["title"],
                task["description"],
                task["labels"],
                task["checklist"]
            ])
        })
        .collect();
    assert_eq!(
        fields,
        json!([
            ["Plain", "No front matter", [], []],
            ["Café", "Text", ["bug", "ui"], ["[x] one"]]
        ])
    );
}

#[test]
fn a_hand_edit_is_never_overwritten_and_makes_no_code_done() {
    let world = sample();
    let edit =
        |expression: &str| world.sh(&format!("sed -i '{expression}' .proctor/tasks/1-old.md"));
    world.sh("proctor task create Old; proctor task export");
    edit("s/title: Old/title: New/");
    world
        .proctor(&["task", "export"])
        .exits(1)
        .says("import it first");
    world.proctor(&["task", "import"]).exits(0).says("updated");
    edit("s/title: New/title: Newer/");
    world.sh("proctor task edit 1 --priority=3");
    world
        .proctor(&["task", "sync"])
        .exits(1)
        .says("changed on the board too");
    world.proctor(&["task", "import", "--force"]).exits(0);
    assert_eq!(shown(&world, "1")["title"], "Newer");
    edit("s/state: open/state: done/");
    world
        .proctor(&["task", "import", "--force"])
        .exits(1)
        .says("only the verifier");
}

#[test]
fn a_watcher_keeps_both_in_step_and_commits_nothing_else() {
    let world = sample();
    world.sh("echo mine > staged; git add staged");
    let watcher = world.start(&["task", "sync", "--watch", "--commit"]);
    world.sh("proctor task create Old; until git show HEAD:.proctor/tasks/1-old.md; do sleep 0.05; done
        sed -i s/Old/New/ .proctor/tasks/1-old.md; until proctor task list | grep New; do sleep 0.05; done
        proctor task delete 1; until git show HEAD:.proctor/tasks/1-old.md | grep deleted; do sleep 0.05; done");
    watcher.kill();
    assert_eq!(
        world.sh("git diff --cached --name-only -- staged"),
        "staged"
    );
}
