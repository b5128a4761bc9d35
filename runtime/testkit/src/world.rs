//! A user of their own for each test: a fresh home, a repository, and an environment built from
//! nothing.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use proctor_sandbox::Environment;

use crate::{Outcome, Running};

/// Whom a test that runs as root becomes, to be a plain user.
const NOBODY: u32 = 65534;
/// What lets real package managers work on the machine that runs the tests.
const TOOL_VARIABLES: &[&str] = &[
    "PATH",
    "RUSTUP_TOOLCHAIN",
    "PYENV_",
    "SSL_CERT_",
    "NODE_EXTRA_CA",
    "PIP_CERT",
    "PIP_INDEX",
    "npm_config_registry",
    "HTTPS_PROXY",
    "https_proxy",
];

#[derive(Debug)]
pub struct World {
    root: PathBuf,
    pub repo: PathBuf,
    env: BTreeMap<String, String>,
    user: Option<u32>,
}

impl World {
    /// A repository with one commit of `files`, whose owner is whoever runs the tests.
    pub fn new(proctor: &str, files: &[(&str, &str)]) -> Self {
        Self::owned_by(None, proctor, files)
    }

    /// The same, but its owner is never root.
    pub fn of_plain_user(proctor: &str, files: &[(&str, &str)]) -> Self {
        Self::owned_by(
            rustix::process::geteuid().is_root().then_some(NOBODY),
            proctor,
            files,
        )
    }

    fn owned_by(user: Option<u32>, proctor: &str, files: &[(&str, &str)]) -> Self {
        let root = tempfile::Builder::new()
            .prefix("proctor-test-")
            .tempdir()
            .unwrap()
            .keep()
            .canonicalize()
            .unwrap();
        let git = Environment::current().which("git").unwrap();
        let path = format!(
            "{}/bin:{}:/usr/bin:/bin",
            root.display(),
            git.parent().unwrap().display()
        );
        let env = [
            ("PATH", path),
            ("HOME", format!("{}/home", root.display())),
            ("PROCTOR_HOME", format!("{}/state", root.display())),
        ];
        let world = Self {
            repo: root.join("home/project"),
            env: env.map(|(name, value)| (name.into(), value)).into(),
            root,
            user,
        };
        std::os::unix::fs::chown(&world.root, user, user).unwrap();
        world.write(
            "home/.gitconfig",
            "[user]\nname = Tester\nemail = tester@localhost\n[init]\ndefaultBranch = main\n",
        );
        world.write("state/config.toml", "");
        world.install(Path::new(proctor), "proctor");
        world.create_dir(&world.repo);
        world.sh("git init --quiet");
        if !files.is_empty() {
            world.commit(files);
        }
        world
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    /// A key with no server of its own gets a dead one on loopback, so that no test calls a vendor.
    pub fn set(&mut self, variable: &str, value: impl ToString) {
        if let Some(provider) = variable.strip_suffix("_API_KEY") {
            self.env
                .entry(format!("{provider}_BASE_URL"))
                .or_insert_with(|| "http://127.0.0.1:1".into());
        }
        self.env.insert(variable.into(), value.to_string());
    }

    pub fn unset(&mut self, variable: &str) {
        self.env.remove(variable);
    }

    pub fn add_to_path(&mut self, dir: &Path) {
        self.set("PATH", format!("{}:{}", dir.display(), self.env["PATH"]));
    }

    /// Gives this user the compilers and package managers of whoever runs the tests.
    pub fn with_real_tools(mut self) -> Self {
        let ours = Environment::current();
        let wanted = ours
            .iter()
            .filter(|(name, _)| TOOL_VARIABLES.iter().any(|prefix| name.starts_with(prefix)));
        wanted.for_each(|(name, value)| self.set(name, value));
        self.set(
            "RUSTUP_HOME",
            ours.dir("RUSTUP_HOME", ".rustup").unwrap().display(),
        );
        self.add_to_path(&self.path("bin"));
        self
    }

    /// Puts `probe` on PATH; see `examples/probe.rs`.
    pub fn with_probe(self) -> Self {
        static PROBE: LazyLock<PathBuf> = LazyLock::new(|| compile("probe", "bin"));
        self.install(&PROBE, "probe");
        self
    }

    /// A supervisor that kills itself at this edge of a commit; see `examples/tripwire.rs`.
    pub fn serve_until_edge(&self, edge: u32) -> Running {
        static TRIPWIRE: LazyLock<PathBuf> = LazyLock::new(|| compile("tripwire", "cdylib"));
        self.install(&TRIPWIRE, "tripwire.so");
        let mut serve = self.command(self.path("bin/proctor"), &["serve"]);
        serve
            .env("LD_PRELOAD", self.path("bin/tripwire.so"))
            .env("TRIPWIRE", edge.to_string());
        Running::start(serve)
    }

    pub fn variables(&self) -> Environment {
        self.env.clone().into_iter().collect()
    }

    /// Writes a file, by its path in this world. One with a shebang is executable.
    pub fn write(&self, path: impl AsRef<Path>, text: &str) {
        let path = self.root.join(path);
        self.create_dir(path.parent().unwrap());
        fs::write(&path, text).unwrap();
        fs::set_permissions(
            &path,
            PermissionsExt::from_mode(if text.starts_with("#!") { 0o755 } else { 0o644 }),
        )
        .unwrap();
        std::os::unix::fs::chown(path, self.user, self.user).unwrap();
    }

    pub fn commit(&self, files: &[(&str, &str)]) {
        files
            .iter()
            .for_each(|(path, text)| self.write(self.repo.join(path), text));
        self.sh("git add --all && git commit --quiet --message Work");
    }

    /// Runs a script in the repository, and returns what it printed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).exits(0).stdout.trim_end().to_owned()
    }

    pub fn try_sh(&self, script: &str) -> Outcome {
        self.start_sh(script).finish()
    }

    pub fn start_sh(&self, script: &str) -> Running {
        Running::start(self.command("/bin/sh", &["-ec", script]))
    }

    pub fn start(&self, arguments: &[&str]) -> Running {
        Running::start(self.command(self.path("bin/proctor"), arguments))
    }

    pub fn proctor(&self, arguments: &[&str]) -> Outcome {
        self.start(arguments).finish()
    }

    /// One attempt by a worker that stops at the first command of `script` to fail.
    pub fn run(&self, script: &str) -> Outcome {
        self.run_with(script, &["--attempts=1"])
    }

    pub fn run_with(&self, script: &str, flags: &[&str]) -> Outcome {
        self.start_run(script, flags).finish()
    }

    pub fn start_run(&self, script: &str, flags: &[&str]) -> Running {
        self.start(
            &[
                &[
                    "run",
                    "Fix the answer",
                    "--json",
                    "--command",
                    &format!("set -e\n{script}"),
                ],
                flags,
            ]
            .concat(),
        )
    }

    /// Runs `prelude` as root of a new user and mount namespace, and then one command in there.
    pub fn proctor_after(&self, prelude: &str, arguments: &[&str]) -> Outcome {
        let script =
            format!("{prelude} || exit 99\nproctor \"$@\"; code=$?\nproctor stop\nexit $code");
        Running::start(self.command(
            "unshare",
            &[&["-Urm", "sh", "-c", &script, "sh"], arguments].concat(),
        ))
        .finish()
    }

    /// How many snapshots are cached.
    pub fn snapshots(&self) -> usize {
        self.sh("ls -d \"$PROCTOR_HOME\"/cache/*/snapshots/*")
            .lines()
            .count()
    }

    pub(crate) fn command(
        &self,
        program: impl AsRef<std::ffi::OsStr>,
        arguments: &[&str],
    ) -> Command {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_clear()
            .envs(&self.env)
            .current_dir(&self.repo);
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    fn create_dir(&self, dir: &Path) {
        if !dir.exists() {
            self.create_dir(dir.parent().unwrap());
            fs::create_dir(dir).unwrap();
            std::os::unix::fs::chown(dir, self.user, self.user).unwrap();
        }
    }

    /// A plain user may not be able to reach the build's directory. `cp` does the copying, since a
    /// file that this process has open for writing cannot be executed by a test beside it.
    fn install(&self, program: &Path, name: &str) {
        let target = self.path("bin").join(name);
        self.create_dir(&self.path("bin"));
        if fs::hard_link(program, &target).is_err() {
            assert!(
                Command::new("cp")
                    .arg(program)
                    .arg(target)
                    .status()
                    .unwrap()
                    .success()
            );
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.repo.clone_from(&self.root);
        self.proctor(&["stop"]);
        if !std::thread::panicking() {
            proctor_sandbox::workspace::remove_tree(&self.root).unwrap();
        }
    }
}

fn compile(example: &str, kind: &str) -> PathBuf {
    let built = std::env::current_exe().unwrap().with_extension(example);
    let scratch = tempfile::tempdir_in(built.parent().unwrap()).unwrap();
    let draft = scratch.path().join(example);
    let source = format!("{}/examples/{example}.rs", env!("CARGO_MANIFEST_DIR"));
    let rustc = Command::new("rustc")
        .args(["--edition=2024", "--crate-type", kind, &source, "-o"])
        .arg(&draft)
        .status();
    assert!(rustc.unwrap().success());
    fs::rename(draft, &built).unwrap();
    built
}

/// How many `probe linger MARK` processes there are on this machine.
pub fn processes_marked(mark: &str) -> usize {
    let wanted = format!("probe\0linger\0{mark}\0");
    let command_lines = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| fs::read(entry.ok()?.path().join("cmdline")).ok());
    command_lines
        .filter(|line| line == wanted.as_bytes())
        .count()
}
