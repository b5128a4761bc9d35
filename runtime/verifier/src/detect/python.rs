//! Python projects, with pip or uv.

use proctor_sandbox::Environment;
use proctor_sandbox::git::Result;
use proctor_sandbox::host::VENV;
use toml::{Table, Value};

use super::{Detected, Files, Top};

/// What projects call the dependencies of their tests, the narrowest first.
const TEST_GROUPS: [&str; 4] = ["test", "tests", "testing", "dev"];
const TEST_DIRS: [&str; 4] = ["tests/", "test/", "testing/", ""];
/// How many test files are read to tell unittest from pytest.
const SAMPLE: usize = 200;

pub(super) fn detect(
    files: &mut impl Files,
    top: &Top,
    caller: &Environment,
) -> Result<Option<Detected>> {
    let text = files.read("pyproject.toml")?.unwrap_or_default();
    let pyproject = Value::Table(text.parse::<Table>().unwrap_or_default());
    let is_package = top.has("setup.py")
        || ["project", "build-system"]
            .iter()
            .any(|key| pyproject.get(key).is_some());
    let configures_pytest =
        top.has("pytest.ini") || top.has("conftest.py") || get(&pyproject, "tool.pytest").is_some();
    let tests = Tests::find(files)?;
    // A package may keep its tests anywhere. Beside another stack, it may only be packaging.
    let stands_alone = !["Cargo.toml", "package.json", "go.mod"]
        .iter()
        .any(|other| top.has(other));
    let has_tests = tests.is_some() || configures_pytest || (is_package && stands_alone);
    let wanted = requirements(files, top, &pyproject)?;
    if !has_tests && (wanted.is_empty() || !stands_alone) {
        return Ok(None);
    }

    let unittest = tests
        .and_then(|tests| tests.unittest)
        .filter(|_| !configures_pytest);
    let pytest = (has_tests && unittest.is_none()).then(|| "pytest".to_owned());
    let install = |wanted: Vec<String>| {
        let wanted =
            shlex::try_join(wanted.iter().chain(&pytest).map(String::as_str)).unwrap_or_default();
        format!("python3 -m venv {VENV} && {VENV}/bin/python -m pip install {wanted}")
    };
    let setup = if top.has("uv.lock") && caller.which("uv").is_some() {
        let mut sync = String::from("uv sync --frozen --compile-bytecode");
        for (table, flag) in [
            ("dependency-groups", "group"),
            ("project.optional-dependencies", "extra"),
        ] {
            sync.extend(
                test_group(get(&pyproject, table)).map(|(name, _)| format!(" --{flag} {name}")),
            );
        }
        Some(
            sync + if pytest.is_some() {
                " && uv pip install pytest"
            } else {
                ""
            },
        )
    } else if !wanted.is_empty() {
        Some(install(wanted))
    } else {
        pytest.is_some().then(|| {
            format!(
                "{{ python3 -c 'import pytest' 2>/dev/null || {{ {}; }}; }}",
                install(wanted)
            )
        })
    };
    let verify = has_tests.then(|| unittest.unwrap_or_else(|| "python3 -m pytest".into()));
    Ok(Some(Detected {
        setup,
        build: None,
        verify,
    }))
}

struct Tests {
    /// The command that runs them, if unittest would find them all.
    unittest: Option<String>,
}

impl Tests {
    fn find(files: &mut impl Files) -> Result<Option<Self>> {
        let is_test = |name: &&String| {
            name.ends_with("_test.py") || (name.starts_with("test") && name.ends_with(".py"))
        };
        let mut found = Vec::new();
        for dir in TEST_DIRS {
            let names = files.names(dir)?;
            let subdirs: Vec<_> = names
                .iter()
                .filter(|name| !dir.is_empty() && name.ends_with('/'))
                .collect();
            let mut paths: Vec<_> = names
                .iter()
                .filter(is_test)
                .map(|name| format!("{dir}{name}"))
                .collect();
            let mut is_flat = true;
            for subdir in subdirs.iter().take(SAMPLE) {
                let nested = files.names(&format!("{dir}{subdir}"))?;
                is_flat &= !nested
                    .iter()
                    .any(|name| name.ends_with(".py") || name.ends_with('/'));
                paths.extend(
                    nested
                        .iter()
                        .filter(is_test)
                        .map(|name| format!("{dir}{subdir}{name}")),
                );
            }
            let discoverable = is_flat
                && !names
                    .iter()
                    .any(|name| name == "conftest.py" || name.ends_with("_test.py"));
            let is_package = names.iter().any(|name| name == "__init__.py");
            found.extend((!paths.is_empty()).then_some((dir, paths, discoverable, is_package)));
        }
        let (dir, paths, is_package) = match &found[..] {
            [] => return Ok(None),
            [(dir, paths, true, is_package)] if paths.len() <= SAMPLE => (dir, paths, *is_package),
            _ => return Ok(Some(Self { unittest: None })),
        };
        for path in paths {
            let source = files.read(path)?.unwrap_or_default();
            if !source.contains("unittest")
                || source.contains("pytest")
                || source.contains("\ndef test")
                || !source.contains("TestCase")
            {
                return Ok(Some(Self { unittest: None }));
            }
        }
        let start = match dir.trim_end_matches('/') {
            "" => String::new(),
            dir if is_package => format!(" -s {dir} -t ."),
            dir => format!(" -s {dir}"),
        };
        Ok(Some(Self {
            unittest: Some(format!("python3 -m unittest discover{start}")),
        }))
    }
}

/// The arguments of `pip install` for the project and its tests.
fn requirements(files: &mut impl Files, top: &Top, pyproject: &Value) -> Result<Vec<String>> {
    let mut wanted = Vec::new();
    let extra = test_group(get(pyproject, "project.optional-dependencies"));
    let has_project = pyproject.get("project").is_some();
    let is_installable = top.has("setup.py")
        || pyproject.get("build-system").is_some()
        || (has_project && top.has("src/"));
    if is_installable && get(pyproject, "tool.poetry.package-mode") != Some(&Value::Boolean(false))
    {
        // Extras declared outside pyproject.toml cannot be read here, and pip skips unknown ones.
        let extras = if has_project {
            extra.map(|(name, _)| name)
        } else {
            Some("test,tests,testing")
        };
        wanted.extend([
            "-e".into(),
            extras.map_or(".".into(), |extras| format!(".[{extras}]")),
        ]);
    } else {
        let lists = get(pyproject, "project.dependencies")
            .into_iter()
            .chain(extra.map(|(_, list)| list));
        wanted.extend(
            lists
                .flat_map(items)
                .filter_map(Value::as_str)
                .map(String::from),
        );
        wanted.extend(poetry_names(get(pyproject, "tool.poetry.dependencies")));
    }

    let groups = pyproject.get("dependency-groups");
    let mut pending: Vec<_> = test_group(groups)
        .map(|(name, _)| name)
        .into_iter()
        .collect();
    let mut seen = Vec::new();
    while let Some(group) = pending.pop() {
        seen.push(group);
        for item in groups
            .and_then(|groups| groups.get(group))
            .into_iter()
            .flat_map(items)
        {
            wanted.extend(item.as_str().map(String::from));
            pending.extend(
                item.get("include-group")
                    .and_then(Value::as_str)
                    .filter(|name| !seen.contains(name)),
            );
        }
    }
    let poetry = test_group(get(pyproject, "tool.poetry.group"))
        .and_then(|(_, group)| group.get("dependencies"));
    wanted.extend(poetry_names(
        poetry.or(get(pyproject, "tool.poetry.dev-dependencies")),
    ));

    let mut present = top.0.clone();
    for dir in ["requirements/", "tests/"] {
        present.extend(files.names(dir)?.iter().map(|name| format!("{dir}{name}")));
    }
    let for_tests = TEST_GROUPS.iter().flat_map(|group| {
        [
            format!("requirements-{group}.txt"),
            format!("requirements_{group}.txt"),
            format!("{group}-requirements.txt"),
            format!("requirements/{group}.txt"),
            format!("{group}/requirements.txt"),
        ]
    });
    let for_tests = for_tests.into_iter().find(|file| present.contains(file));
    let lists = top
        .has("requirements.txt")
        .then(|| "requirements.txt".into())
        .into_iter()
        .chain(for_tests);
    wanted.extend(lists.flat_map(|file| ["-r".into(), file]));
    Ok(wanted)
}

fn get<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(value, |value, key| value.get(key))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn test_group(groups: Option<&Value>) -> Option<(&'static str, &Value)> {
    TEST_GROUPS
        .into_iter()
        .find_map(|name| Some((name, groups?.get(name)?)))
}

/// Poetry's version ranges are not pip's, so only the names carry over.
fn poetry_names(table: Option<&Value>) -> impl Iterator<Item = String> {
    table
        .and_then(Value::as_table)
        .into_iter()
        .flat_map(Table::keys)
        .filter(|name| *name != "python")
        .cloned()
}
