//! A first `proctor.toml`, from what is detected.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use proctor_sandbox::git::Repo;
use proctor_verifier::detect;

use crate::config::REPOSITORY_FILE;
use crate::{Caller, Problem, intake};

/// Returns the file, and the command that it judges by if one was found. It overwrites nothing.
pub fn write_template(Caller { cwd, env }: &Caller) -> Result<(PathBuf, Option<String>), Problem> {
    let repo = Repo::open(cwd, env)?;
    let mut objects = repo.objects()?;
    let head = intake::starting_commit(&repo, &mut objects, None)?;
    let detected = detect(&mut objects.at(&repo, head), env, None)?;
    // On one line, so that it can be a comment.
    let quoted = |command: Option<&str>| serde_json::json!(command.unwrap_or_default());
    let text = format!(
        include_str!("template.toml.in"),
        verify = match &detected.verify {
            Some(command) => format!("verify = {}", quoted(Some(command))),
            None => "# verify = \"make test\"".into(),
        },
        setup = quoted(detected.setup.as_deref()),
        build = quoted(detected.build.as_deref()),
    );
    let file = repo.root().join(REPOSITORY_FILE);
    match fs_err::File::create_new(&file) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(Problem::invalid(format!("{} exists", file.display()))
                .hint("edit it, or remove it first"))
        }
        created => Ok(created?
            .write_all(text.as_bytes())
            .map(|()| (file, detected.verify))?),
    }
}
