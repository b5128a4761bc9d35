//! Everything that one sandbox consists of. What a plan does not name does not exist inside.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Caps;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    /// In any order; `/proc`, `/dev` and `/tmp` are always there.
    pub mounts: Vec<Mount>,
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    pub stdin: String,
    /// Ports on the sandbox's own loopback whose listeners are handed to the supervisor. They are
    /// the only way out.
    pub ports: Vec<u16>,
    pub caps: Caps,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub at: PathBuf,
    pub source: Source,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    ReadOnly(PathBuf),
    Writable(PathBuf),
    /// `lower` is listed from the top down. `work` must be empty, on the file system of `upper`.
    Overlay {
        lower: Vec<PathBuf>,
        upper: PathBuf,
        work: PathBuf,
    },
    Symlink(PathBuf),
    /// A file with this text.
    File(String),
    /// An empty read-only directory, which hides what is under it.
    Empty,
    /// An empty writable directory in memory.
    Memory,
}

impl Mount {
    pub fn new(at: impl Into<PathBuf>, source: Source) -> Self {
        Self {
            at: at.into(),
            source,
        }
    }

    /// A path of the host, read-only and in its usual place.
    pub fn read_only(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self::new(path.clone(), Source::ReadOnly(path))
    }
}

/// The arguments that run `script` in the system's shell.
pub fn shell(script: &str) -> Vec<String> {
    vec!["/bin/sh".into(), "-c".into(), script.into()]
}
