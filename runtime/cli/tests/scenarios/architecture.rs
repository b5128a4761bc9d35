//! Dependencies run one way.

use std::process::Command;

use serde_json::Value;

/// A crate may depend only on those in earlier layers.
const LAYERS: &[&[&str]] = &[
    &[
        "proctor-agents",
        "proctor-kernel",
        "proctor-proto",
        "proctor-sandbox",
    ],
    &[
        "proctor-fleet",
        "proctor-forge",
        "proctor-store",
        "proctor-verifier",
        "proctor-workers",
    ],
    &["proctor-engine"],
    &["proctor-api", "proctor-web"],
    &["proctor"],
    &["proctor-testkit"],
];
const SOLE_USERS: [(&str, &str); 2] = [("ractor", "proctor-engine"), ("rusqlite", "proctor-store")];
const KERNEL_DEPENDENCIES: [&str; 3] = ["jiff", "serde", "thiserror"];

#[test]
fn crates_depend_downwards_only() {
    let metadata = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .output()
        .unwrap();
    let metadata: Value = serde_json::from_slice(&metadata.stdout).unwrap();
    let layer = |name: &str| LAYERS.iter().position(|layer| layer.contains(&name));
    let in_runtime = |path: &Value| {
        path.as_str().is_some_and(|path| {
            path.starts_with(&format!(
                "{}/runtime/",
                metadata["workspace_root"].as_str().unwrap()
            ))
        })
    };

    for package in metadata["packages"].as_array().unwrap() {
        let name = package["name"].as_str().unwrap();
        assert!(layer(name).is_some(), "{name} has no layer");
        for dependency in package["dependencies"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|dependency| dependency["kind"] != "dev")
        {
            let used = dependency["name"].as_str().unwrap();
            let allowed = layer(used) < layer(name)
                && (in_runtime(&package["manifest_path"]) || !in_runtime(&dependency["path"]))
                && SOLE_USERS
                    .iter()
                    .all(|&(library, user)| used != library || name == user)
                && (name != "proctor-kernel" || KERNEL_DEPENDENCIES.contains(&used));
            assert!(allowed, "{name} may not depend on {used}");
        }
    }
}

#[test]
fn each_promise_names_a_test_that_exists() {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
    let manual = std::fs::read_to_string(format!("{root}/docs/architecture.md")).unwrap();
    let promises = manual
        .split("\n## ")
        .find(|section| section.starts_with("Promises"))
        .unwrap();
    let rows = Vec::from_iter(promises.lines().filter(|line| line.ends_with("` |")));
    assert_eq!(rows.len(), 9);
    for test in rows
        .iter()
        .flat_map(|row| row.split('`').skip(1).step_by(2))
    {
        let found = Command::new("grep")
            .args([
                "-rq",
                "--include=*.rs",
                &format!("fn {test}("),
                &format!("{root}/runtime"),
            ])
            .status();
        assert!(found.unwrap().success(), "there is no test named {test}");
    }
}
