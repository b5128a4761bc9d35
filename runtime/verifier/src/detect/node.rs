//! npm, pnpm, Yarn and Bun projects.

use std::collections::BTreeSet;

use proctor_sandbox::git::Result;
use serde_json::Value;

use super::{Detected, Files, Top};

pub(super) fn detect(files: &mut impl Files, top: &Top) -> Result<Option<Detected>> {
    let Some(text) = files.read("package.json")? else {
        return Ok(None);
    };
    // If it does not parse, the package manager will say why.
    let package: Value = serde_json::from_str(&text).unwrap_or_default();
    let script = |name: &str| package["scripts"][name].as_str();
    let declared = |manager: &str| {
        package["packageManager"]
            .as_str()
            .is_some_and(|name| name.starts_with(manager))
    };

    let (manager, install) = if top.has("pnpm-lock.yaml") {
        ("pnpm", "pnpm install --frozen-lockfile")
    } else if declared("pnpm") {
        ("pnpm", "pnpm install")
    } else if top.has("bun.lock") || top.has("bun.lockb") || declared("bun") {
        ("bun run", "bun install")
    } else if top.has("yarn.lock") || declared("yarn") {
        ("yarn", "yarn install")
    } else if top.has("package-lock.json") || top.has("npm-shrinkwrap.json") {
        ("npm", "npm ci")
    } else {
        ("npm", "npm install --no-package-lock")
    };
    let lists = ["dependencies", "devDependencies", "optionalDependencies"];
    let has_dependencies = lists.iter().any(|list| {
        package[list]
            .as_object()
            .is_some_and(|list| !list.is_empty())
    }) || !package["workspaces"].is_null()
        || top.has("pnpm-workspace.yaml");

    // `npm init` writes a script that only complains.
    let test = script("test").filter(|test| !test.contains("no test specified"));
    Ok(Some(Detected {
        setup: has_dependencies.then(|| install.into()),
        build: None,
        rebuild: rebuild(&package, top, manager.trim_end_matches(" run")),
        verify: test.map(|_| format!("{manager} test")),
    }))
}

/// Tests that load a build product would judge the base's code and not the patch's. An entry point
/// in a directory that is not committed is one.
fn rebuild(package: &Value, top: &Top, manager: &str) -> Option<String> {
    fn paths(value: &Value) -> Vec<&str> {
        match value {
            Value::String(path) => vec![path],
            Value::Object(fields) => fields.values().flat_map(paths).collect(),
            _ => Vec::new(),
        }
    }
    if top.has("binding.gyp") {
        return Some("npm rebuild".into());
    }
    let entries = ["main", "exports", "bin"]
        .into_iter()
        .flat_map(|field| paths(&package[field]));
    let dirs = entries.filter_map(|path| Some(path.trim_start_matches("./").split_once('/')?.0));
    let is_built = |dir: &&str| {
        !top.has(&format!("{dir}/"))
            && *dir != "node_modules"
            && dir.chars().all(char::is_alphanumeric)
            && !dir.is_empty()
    };
    let built: BTreeSet<_> = dirs.filter(is_built).collect();
    let script = ["build", "prepare"]
        .into_iter()
        .find(|name| package["scripts"][name].is_string())?;
    (!built.is_empty()).then(|| {
        format!(
            "rm -rf {} && {manager} run {script}",
            Vec::from_iter(built).join(" ")
        )
    })
}
