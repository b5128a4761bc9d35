//! How much of the machine one sandbox may use.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

/// Sizes are in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Hash)]
pub struct Caps {
    /// Its temporary directories count, since they are in memory.
    pub memory: u64,
    /// Threads count too.
    pub processes: u64,
    pub disk: u64,
    pub output: u64,
}

/// The cap that a sandbox was ended for. It reads as what the command did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Overrun {
    #[error("used more than {} of memory (`limits.memory`)", ByteSize(*.0))]
    Memory(u64),
    #[error("ran more than {0} processes and threads (`limits.processes`)")]
    Processes(u64),
    #[error("wrote more than {} to disk (`limits.disk`)", ByteSize(*.0))]
    Disk(u64),
    #[error("had nearly filled the disk, with {}", ByteSize(*.0))]
    FullDisk(u64),
    #[error("printed more than {} (`limits.output`)", ByteSize(*.0))]
    Output(u64),
}

impl Default for Caps {
    /// Half of this machine's memory, and for the rest more than a large build needs.
    fn default() -> Self {
        let machine = rustix::system::sysinfo();
        Self {
            memory: machine.totalram * u64::from(machine.mem_unit) / 2,
            processes: 4096,
            disk: 32 << 30,
            output: 256 << 20,
        }
    }
}
