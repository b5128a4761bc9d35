//! npm, pnpm and Yarn projects.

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
    // Tests that load a build product would otherwise judge the base's code and not the patch's.
    let builds_itself = script("pretest")
        .into_iter()
        .chain(test)
        .any(|script| script.contains("build"));
    let build = (script("build").is_some() && !builds_itself && entry_is_built(&package, top))
        .then(|| format!("{manager} run build && "));
    Ok(Some(Detected {
        setup: has_dependencies.then(|| install.into()),
        build: None,
        verify: test.map(|_| format!("{}{manager} test", build.unwrap_or_default())),
    }))
}

/// Whether the package's entry point lies in a directory that is not committed.
fn entry_is_built(package: &Value, top: &Top) -> bool {
    fn any_path(value: &Value, test: &impl Fn(&str) -> bool) -> bool {
        match value {
            Value::String(path) => test(path),
            Value::Object(fields) => fields.values().any(|value| any_path(value, test)),
            _ => false,
        }
    }
    let is_absent = |path: &str| {
        path.trim_start_matches("./")
            .split_once('/')
            .is_some_and(|(dir, _)| !top.has(&format!("{dir}/")))
    };
    ["main", "exports", "bin"]
        .iter()
        .any(|field| any_path(&package[field], &is_absent))
}
