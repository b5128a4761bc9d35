//! The roles that a task's agents can play: the built-in ones, as the user changes them and the
//! repository narrows them.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use proctor_agents::{CONSTITUTION, Occasion, Role};
use proctor_kernel::{IMPLEMENTER, PLANNER};
use proctor_sandbox::Environment;
use proctor_sandbox::git::Tree;

use crate::config::{Config, did_you_mean};
use crate::{Problem, intake};

const REPOSITORY_DIR: &str = ".proctor/roles";
const CONSTITUTION_FILE: &str = "constitution.md";

#[derive(Debug)]
pub(crate) struct Roles {
    pub(crate) constitution: String,
    roles: BTreeMap<String, Role>,
    /// What the repository has to say to each.
    pub(crate) notes: BTreeMap<String, String>,
}

/// A file's name, as a role's. A README is none.
fn role_name(file: &str) -> Option<String> {
    let name = file
        .to_lowercase()
        .strip_suffix(".md")?
        .replace(['-', ' '], "_");
    (name != "readme" && name.starts_with(char::is_alphabetic)).then_some(name)
}

impl Roles {
    /// `dir` stands in for the user's own directory of roles.
    pub(crate) fn load(
        dir: Option<&Path>,
        caller: &Environment,
        base: &mut Tree<'_>,
    ) -> Result<Self, Problem> {
        let mut this = Self {
            constitution: CONSTITUTION.into(),
            roles: Role::built_in()
                .map(|role| (role.name.clone(), role))
                .collect(),
            notes: BTreeMap::new(),
        };
        let usual = Config::user_file(caller)
            .map(|file| file.with_file_name("roles"))
            .filter(|dir| dir.exists());
        let entries = dir
            .or(usual.as_deref())
            .map(fs_err::read_dir)
            .transpose()
            .map_err(Problem::invalid)?;
        for entry in entries
            .into_iter()
            .flatten()
            .collect::<io::Result<Vec<_>>>()?
        {
            let (file, path) = (entry.file_name().display().to_string(), entry.path());
            let Some(name) = role_name(&file) else {
                continue;
            };
            let text = fs_err::read_to_string(&path).map_err(Problem::invalid)?;
            if file == CONSTITUTION_FILE {
                this.constitution = text;
            } else {
                let role = this
                    .roles
                    .remove(&name)
                    .unwrap_or_else(|| Role::blank(&name));
                this.add(
                    role.overridden(&text).map_err(Problem::invalid),
                    &path.display().to_string(),
                )?;
            }
        }
        for file in base.list(REPOSITORY_DIR)? {
            let (Some(name), path) = (role_name(&file), format!("{REPOSITORY_DIR}/{file}")) else {
                continue;
            };
            let text = String::from_utf8_lossy(&base.file(&path)?.unwrap_or_default()).into_owned();
            let narrowed = this
                .get(&name)
                .and_then(|role| role.clone().narrowed(&text).map_err(Problem::invalid));
            this.notes.extend(
                narrowed
                    .iter()
                    .map(|(_, notes)| (name.clone(), notes.clone())),
            );
            this.add(narrowed.map(|(role, _)| role), &path)?;
        }
        Ok(this)
    }

    fn add(&mut self, role: Result<Role, Problem>, file: &str) -> Result<(), Problem> {
        let checked = role.and_then(|role| {
            let writes = role
                .writes
                .iter()
                .map(|globs| intake::globs("writes", globs))
                .collect::<Result<_, _>>()?;
            if [IMPLEMENTER, PLANNER].contains(&&*role.name)
                && role
                    .called
                    .iter()
                    .any(|occasion| *occasion != Occasion::Plan)
            {
                return Err(Problem::invalid("this role cannot be `called` to review"));
            }
            Ok(Role { writes, ..role })
        });
        let role = checked.map_err(|problem| problem.within(file))?;
        self.roles.insert(role.name.clone(), role);
        Ok(())
    }

    pub(crate) fn get(&self, name: &str) -> Result<&Role, Problem> {
        let unknown = || {
            Problem::invalid(format!("there is no role `{name}`"))
                .hint(did_you_mean(name, self.roles.keys().map(String::as_str)))
        };
        self.roles.get(name).ok_or_else(unknown)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Role> {
        self.roles.values()
    }

    pub(crate) fn called_on(&self, occasion: Occasion) -> impl Iterator<Item = &Role> {
        self.iter()
            .filter(move |role| role.called.contains(&occasion))
    }
}
