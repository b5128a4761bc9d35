//! Makes the test runners in a sandbox report each test, without changing the project's command.
//! The scripts are in `hooks/`, beside this crate's sources.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use proctor_sandbox::confine::{Mount, Source, shell};
use proctor_sandbox::workspace::{Command, Snapshot};

const HOOKS: &str = "/proctor/hooks";
const REPORTS: &str = "/proctor/reports";
const SHIMMED: [&str; 6] = ["python", "python3", "pytest", "node", "cargo", "go"];

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../hooks/", $name)))),*] };
}
const FILES: [(&str, &str); 8] = files![
    "shim.sh",
    "libtest.sh",
    "node.cjs",
    "node-test.cjs",
    "python/sitecustomize.py",
    "python/proctor_report.py",
    "python/proctor_unittest.py",
    "python/proctor_pytest.py"
];

/// Fills the empty directory `dir`. Returns the command that runs `script` with the hooks, and
/// where its reports will be.
pub(crate) fn instrument(
    script: &str,
    snapshot: &Snapshot,
    dir: &Path,
) -> io::Result<(Command, PathBuf)> {
    let (hooks, reports) = (dir.join("hooks"), dir.join("reports"));
    [&hooks.join("bin"), &hooks.join("python"), &reports]
        .into_iter()
        .try_for_each(fs::create_dir_all)?;
    for (name, text) in FILES {
        fs::write(hooks.join(name), text)?;
        fs::set_permissions(hooks.join(name), PermissionsExt::from_mode(0o755))?;
    }
    for program in SHIMMED
        .into_iter()
        .filter(|program| snapshot.has_program(program))
    {
        fs::os::unix::fs::symlink("../shim.sh", hooks.join("bin").join(program))?;
    }

    let runner = |libc| {
        (
            format!(
                "CARGO_TARGET_{}_UNKNOWN_LINUX_{libc}_RUNNER",
                std::env::consts::ARCH.to_uppercase()
            ),
            format!("{HOOKS}/libtest.sh"),
        )
    };
    let env = [
        // Under CI, test runners neither watch for changes nor record new snapshots as right.
        ("CI".into(), "true".into()),
        ("PYTHONPATH".into(), format!("{HOOKS}/python")),
        ("NODE_OPTIONS".into(), format!("--require={HOOKS}/node.cjs")),
        runner("GNU"),
        runner("MUSL"),
    ];
    let command = Command {
        // One stream keeps the lines in order.
        argv: shell(&format!("exec 2>&1; PATH={HOOKS}/bin:$PATH; {script}")),
        env: env.into(),
        mounts: vec![
            Mount::new(HOOKS, Source::ReadOnly(hooks)),
            Mount::new(REPORTS, Source::Writable(reports.clone())),
        ],
        ..Command::default()
    };
    Ok((command, reports))
}
