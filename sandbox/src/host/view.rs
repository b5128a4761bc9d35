//! Which of the host's files exist in a sandbox: the system, and the installations behind PATH.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use crate::confine::{Mount, Source};

const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/nix/store",
    "/gnu/store",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
    "/sys/kernel/mm",
];
/// The sandbox has its own of these, or they hold other people's files and sockets.
const NEVER: &[&str] = &[
    "/", "/tmp", "/var", "/var/tmp", "/run", "/home", "/dev", "/proc",
];
/// The names of an installation's directory of programs.
const PROGRAM_DIRS: &[&str] = &["bin", "sbin", "shims", "condabin"];
/// Any of these marks a directory as an installation and nothing else, to be shown whole: a
/// virtualenv, conda, pyenv and its kin, Go, Node, a JDK, Homebrew.
const INSTALLATION_MARKS: &[&str] = &[
    "pyvenv.cfg",
    "conda-meta",
    "shims",
    "pkg/tool",
    "include/node",
    "lib/jvm.cfg",
    "Cellar",
];
/// What programs need from any other directory above a `bin`.
const SUPPORT_DIRS: &[&str] = &["lib", "lib64", "libexec", "include", "share"];
const CREDENTIALS: &[&str] = &[
    ".condarc",
    ".netrc",
    ".npmrc",
    ".pypirc",
    "credentials",
    "credentials.toml",
    "etc/npmrc",
    "pip.conf",
    ".env",
    "conda-meta/state",
];
/// Where version managers keep their installations, and how many levels down.
const NESTED_INSTALLATIONS: [(&str, u8); 4] = [
    ("versions", 1),
    ("envs", 1),
    ("installs", 2),
    ("tools/image", 2),
];
/// The kernel's own limit on the links in one path.
const LINK_LIMIT: usize = 40;

#[derive(Debug, Clone, PartialEq)]
enum Rule {
    Show,
    Hide,
    Link(PathBuf),
}

/// Rules by real path. The nearest one above a file decides whether it is there.
#[derive(Debug, Default)]
pub(super) struct View {
    rules: HashMap<OsString, Rule>,
    home: Option<PathBuf>,
    /// Paths known not to be links. A system has hundreds of links through the same few directories.
    real: HashSet<OsString>,
    scanned: HashSet<PathBuf>,
}

impl View {
    pub(super) fn of_system() -> Self {
        let mut view = Self::default();
        for dir in SYSTEM {
            view.show(Path::new(dir));
        }
        view
    }

    pub(super) fn for_user(home: Option<&Path>, private: &[PathBuf]) -> Self {
        let mut view = Self {
            home: home.and_then(|home| home.canonicalize().ok()),
            ..Self::of_system()
        };
        for dir in private.iter().map(PathBuf::as_path).chain(home) {
            view.hide(dir);
        }
        if rustix::process::geteuid().is_root() {
            view.hide_unreadable(Path::new("/etc"));
        }
        view
    }

    /// Shows a file or directory, with the links on the way to it. Returns its real path.
    pub(super) fn show(&mut self, path: &Path) -> Option<PathBuf> {
        let real = self
            .resolve(path)
            .filter(|real| !NEVER.iter().any(|dir| real == Path::new(dir)))?;
        (*self.rules.entry(real.clone().into()).or_insert(Rule::Show) == Rule::Show).then_some(real)
    }

    /// Shows a directory on PATH, and the installation behind each program in it.
    pub(super) fn show_programs(&mut self, dir: &Path) {
        let Some(dir) = self
            .show(dir)
            .filter(|dir| self.scanned.insert(dir.clone()))
        else {
            return;
        };
        self.show_installation(&dir);
        let entries = fs::read_dir(&dir).into_iter().flatten().flatten();
        for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            self.show_linked_program(&link.path());
        }
    }

    pub(super) fn shows(&self, path: &Path) -> bool {
        let nearest = path
            .ancestors()
            .find_map(|dir| self.rules.get(dir.as_os_str()));
        nearest == Some(&Rule::Show)
    }

    pub(super) fn into_mounts(self) -> Vec<Mount> {
        let mount = |(path, rule): (&OsString, &Rule)| {
            let path = Path::new(path);
            let source = match (rule, self.shows(path.parent()?)) {
                (Rule::Show, false) => Source::ReadOnly(path.into()),
                (Rule::Link(target), false) => Source::Symlink(target.clone()),
                (Rule::Hide, true) if path.is_dir() => Source::Empty,
                (Rule::Hide, true) => Source::File(String::new()),
                _ => return None,
            };
            Some(Mount::new(path, source))
        };
        self.rules.iter().filter_map(mount).collect()
    }

    fn show_linked_program(&mut self, link: &Path) {
        let Some(program) = self.resolve(link).filter(|program| !self.shows(program)) else {
            return;
        };
        if !program
            .metadata()
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        {
            return;
        }
        self.show(&program);
        // An npm package needs its neighbours: its dependencies and its native binary are there.
        if let Some(packages) = program
            .ancestors()
            .filter(|dir| dir.ends_with("node_modules"))
            .last()
        {
            self.show(packages);
        } else if let Some(dir) = program.parent().filter(|dir| self.prefix_of(dir).is_some()) {
            self.show_programs(dir);
        } else if let Some(dir) = program
            .parent()
            .filter(|dir| dir.parent().is_some_and(|above| above.starts_with("/opt")))
        {
            self.show_without_credentials(dir);
        }
    }

    fn show_installation(&mut self, programs: &Path) {
        let Some(prefix) = self
            .prefix_of(programs)
            .filter(|prefix| !self.shows(prefix))
        else {
            return;
        };
        if prefix.ends_with(".local") {
            // `share` there is every application's data.
            self.show(&prefix.join("lib"));
        } else if is_installation(prefix) {
            self.show_without_credentials(prefix);
        } else {
            for dir in SUPPORT_DIRS {
                self.show_without_credentials(&prefix.join(dir));
            }
        }
    }

    pub(super) fn show_without_credentials(&mut self, dir: &Path) -> Option<PathBuf> {
        let dir = self.show(dir)?;
        let children = |dir: PathBuf| {
            fs::read_dir(dir)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
        };
        let nested = NESTED_INSTALLATIONS.iter().flat_map(|(under, depth)| {
            (0..*depth).fold(vec![dir.join(under)], |dirs, _| {
                dirs.into_iter().flat_map(children).collect()
            })
        });
        for prefix in nested.chain([dir.clone()]) {
            let files = CREDENTIALS.iter().map(|file| prefix.join(file));
            files
                .filter(|file| file.is_file())
                .for_each(|file| self.hide(&file));
        }
        Some(dir)
    }

    /// The installation that a directory of programs belongs to. The home directory is none.
    fn prefix_of<'a>(&self, programs: &'a Path) -> Option<&'a Path> {
        let conventional = PROGRAM_DIRS.iter().any(|name| programs.ends_with(name));
        programs
            .parent()
            .filter(|&prefix| conventional && self.home.as_deref() != Some(prefix))
    }

    fn hide(&mut self, path: &Path) {
        if let Ok(real) = path.canonicalize() {
            self.rules.entry(real.into()).or_insert(Rule::Hide);
        }
    }

    /// In root's sandbox the worker owns root's files, so their modes would not protect them.
    fn hide_unreadable(&mut self, dir: &Path) {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
        {
            match entry.metadata() {
                Ok(file) if file.permissions().mode() & 0o004 == 0 => self.hide(&entry.path()),
                Ok(file) if file.is_dir() => self.hide_unreadable(&entry.path()),
                _ => {}
            }
        }
    }

    /// Like `canonicalize`, but remembers each link, so that the path works inside as it was given.
    fn resolve(&mut self, path: &Path) -> Option<PathBuf> {
        let (mut real, mut rest) = (PathBuf::new(), path.is_absolute().then(|| path.to_owned())?);
        let mut links = Vec::new();
        while links.len() <= LINK_LIMIT {
            let mut components = rest.components();
            match components.next() {
                None => {
                    self.rules.extend(links);
                    return Some(real);
                }
                Some(Component::ParentDir) => drop(real.pop()),
                Some(component) => real.push(component),
            }
            rest = components.as_path().to_owned();
            if self.real.contains(real.as_os_str()) {
                continue;
            }
            match fs::read_link(&real) {
                Ok(target) => {
                    rest = target.join(rest);
                    links.push((real.clone().into(), Rule::Link(target)));
                    real.pop();
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                    self.real.insert(real.clone().into());
                }
                Err(_) => return None,
            }
        }
        None
    }
}

pub(super) fn is_installation(prefix: &Path) -> bool {
    INSTALLATION_MARKS
        .iter()
        .any(|mark| prefix.join(mark).exists())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    struct Home(tempfile::TempDir);

    impl Home {
        fn with(files: &[&str]) -> Self {
            let home = Self(tempfile::tempdir().unwrap());
            for file in files.iter().map(|file| home.path(file)) {
                fs::create_dir_all(file.parent().unwrap()).unwrap();
                fs::write(&file, "").unwrap();
                fs::set_permissions(&file, PermissionsExt::from_mode(0o755)).unwrap();
            }
            home
        }

        fn path(&self, file: &str) -> PathBuf {
            self.0.path().canonicalize().unwrap().join(file)
        }

        fn visible<'a>(&self, on_path: &str, files: &[&'a str]) -> Vec<&'a str> {
            let mut view = View::for_user(Some(self.0.path()), &[]);
            view.show_programs(&self.path(on_path));
            files
                .iter()
                .copied()
                .filter(|file| view.shows(&self.path(file)))
                .collect()
        }
    }

    #[test]
    fn a_directory_on_path_brings_its_installation_and_nothing_else() {
        let cases: [(&str, &[&str], &[&str]); 6] = [
            ("bin", &["bin/tool"], &["lib/notes", "shims/x", ".ssh/id"]),
            ("", &[], &["tool", ".ssh/id"]),
            (
                ".cargo/bin",
                &[".cargo/bin/cargo"],
                &[".cargo/credentials.toml"],
            ),
            (
                ".local/bin",
                &[".local/bin/x", ".local/lib/y"],
                &[".local/share/keyrings/login"],
            ),
            (
                "app/bin",
                &["app/bin/run", "app/lib/app.rb"],
                &["app/.env", "app/config/secrets", "app/lib/.env"],
            ),
            (
                "env/bin",
                &["env/bin/python", "env/pyvenv.cfg", "env/ssl/ca"],
                &[
                    "env/pip.conf",
                    "env/versions/3/pip.conf",
                    "env/envs/x/conda-meta/state",
                ],
            ),
        ];
        for (on_path, shown, hidden) in cases {
            let files = [shown, hidden].concat();
            assert_eq!(
                Home::with(&files).visible(on_path, &files),
                shown,
                "PATH has ~/{on_path}"
            );
        }
    }

    #[test]
    fn a_link_brings_the_program_it_names_but_no_other_kind_of_file() {
        let shown = [
            "apps/versions/2",
            "npm/node_modules/a/cli.js",
            "npm/node_modules/b/native",
        ];
        let files = [
            &shown[..],
            &["apps/versions/settings", "npm/.npmrc", ".ssh/id", "bin/x"],
        ]
        .concat();
        let home = Home::with(&files);
        fs::set_permissions(home.path(".ssh/id"), PermissionsExt::from_mode(0o600)).unwrap();
        for (name, target) in [
            ("a", shown[0]),
            ("b", shown[1]),
            ("c", ".ssh/id"),
            ("d", ".ssh"),
            ("e", "bin/e"),
        ] {
            symlink(format!("../{target}"), home.path("bin").join(name)).unwrap();
        }
        assert_eq!(home.visible("bin", &files[..files.len() - 1]), shown);
    }
}
