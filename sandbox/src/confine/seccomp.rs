//! The system call filter. It closes the kernel interfaces that namespaces do not divide, and
//! pauses each rename so that init can make it work on an overlay.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::{fs, io, mem};

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};

use super::checked;

#[cfg(target_arch = "x86_64")]
mod arch {
    pub(super) const AUDIT: u32 = 0xC000_003E;
    pub(super) const RENAME: Option<libc::c_long> = Some(libc::SYS_rename);
    pub(super) const RENAME_AT: [libc::c_long; 2] = [libc::SYS_renameat, libc::SYS_renameat2];
}

#[cfg(target_arch = "aarch64")]
mod arch {
    pub(super) const AUDIT: u32 = 0xC000_00B7;
    pub(super) const RENAME: Option<libc::c_long> = None;
    pub(super) const RENAME_AT: [libc::c_long; 2] = [38, libc::SYS_renameat2];
}

/// The session keyring is the user's, and io_uring makes calls that no filter sees.
const ABSENT: [c_long; 4] = [
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_keyctl,
    libc::SYS_io_uring_setup,
];
/// Numbers from here up belong to the x32 ABI, which would get round the rules below.
const FOREIGN_CALLS: u32 = 0x4000_0000;

/// The renames that the filter has paused.
pub(super) struct Renames(OwnedFd);

/// One of them.
pub(super) struct Rename(libc::seccomp_notif);

/// Filters this thread and its future children.
///
/// A process can have only one listening filter. Under one already, as on WSL or in another sandbox,
/// this returns `None`, and renaming a directory of the snapshot fails with `EXDEV`.
pub(super) fn install() -> io::Result<Option<Renames>> {
    let listen = |flags| {
        load(
            libc::SECCOMP_RET_USER_NOTIF,
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | flags,
        )
    };
    // Since Linux 5.19, a signal need not interrupt a call that init has taken up.
    match listen(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| listen(0)) {
        // SAFETY: with NEW_LISTENER the call returns a new descriptor, which nothing else owns.
        Ok(listener) => Ok(Some(Renames(unsafe {
            OwnedFd::from_raw_fd(listener as _)
        }))),
        Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {
            load(libc::SECCOMP_RET_ALLOW, 0).map(|_| None)
        }
        Err(error) => Err(error),
    }
}

fn load(on_rename: u32, flags: libc::c_ulong) -> io::Result<i64> {
    let mut filter = program(on_rename);
    let program = libc::sock_fprog {
        len: filter.len() as _,
        filter: filter.as_mut_ptr(),
    };
    // Without SPEC_ALLOW, kernels before 5.16 slow every filtered process with Spectre mitigations.
    let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: `program` points at `len` instructions, which outlive the call.
    checked(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &program,
        )
    })
}

fn program(on_rename: u32) -> Vec<sock_filter> {
    let op = |code: u32, k, jt, jf| sock_filter {
        code: code as _,
        jt,
        jf,
        k,
    };
    let read = |offset: usize| op(BPF_LD | BPF_W | BPF_ABS, offset as _, 0, 0);
    let answer = |action| op(BPF_RET, action, 0, 0);
    let when = |test, value, action| [op(BPF_JMP | test, value, 0, 1), answer(action)];
    let unless = |value, action| [op(BPF_JMP | BPF_JEQ, value, 1, 0), answer(action)];
    let fail = |errno: i32| libc::SECCOMP_RET_ERRNO | errno as u32;

    let mut program = vec![read(mem::offset_of!(libc::seccomp_data, arch))];
    program.extend(unless(arch::AUDIT, fail(libc::ENOSYS)));
    program.push(read(mem::offset_of!(libc::seccomp_data, nr)));
    program.extend(when(BPF_JGE, FOREIGN_CALLS, fail(libc::ENOSYS)));
    for call in ABSENT {
        program.extend(when(BPF_JEQ, call as _, fail(libc::ENOSYS)));
    }
    for call in arch::RENAME.into_iter().chain(arch::RENAME_AT) {
        program.extend(when(BPF_JEQ, call as _, on_rename));
    }
    // A vsock reaches the hypervisor from any network namespace.
    program.extend(unless(libc::SYS_socket as _, libc::SECCOMP_RET_ALLOW));
    program.push(read(mem::offset_of!(libc::seccomp_data, args)));
    program.extend(when(BPF_JEQ, libc::AF_VSOCK as _, fail(libc::EAFNOSUPPORT)));
    program.push(answer(libc::SECCOMP_RET_ALLOW));
    program
}

impl Renames {
    /// Shows each rename to `assist`, and unless that has done it, lets the call go on. The kernel then
    /// still checks it. Init has no rights that the caller lacks, so nothing here decides what is allowed.
    pub(super) fn serve(self, assist: impl Fn(&Rename) -> io::Result<bool>) {
        let listener = self.0.as_raw_fd();
        loop {
            // SAFETY: the structure is all integers, and the kernel wants it zeroed.
            let mut call: libc::seccomp_notif = unsafe { mem::zeroed() };
            // SAFETY: this request fills in one `seccomp_notif`.
            if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } == -1 {
                // The caller was interrupted or killed, or init is about to exit.
                std::thread::yield_now();
                continue;
            }
            // If this fails, the rename itself reports what is wrong.
            let is_done = assist(&Rename(call)).unwrap_or(false);
            let flags = if is_done {
                0
            } else {
                libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as _
            };
            let reply = libc::seccomp_notif_resp {
                id: call.id,
                val: 0,
                error: 0,
                flags,
            };
            // SAFETY: this request reads one `seccomp_notif_resp`.
            unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &reply) };
        }
    }
}

impl Rename {
    pub(super) fn source(&self) -> io::Result<PathBuf> {
        self.path(0)
    }

    pub(super) fn target(&self) -> io::Result<PathBuf> {
        self.path(1)
    }

    /// One of the call's two paths, as init can reach it.
    fn path(&self, index: usize) -> io::Result<PathBuf> {
        let (call, arguments) = (&self.0, self.0.data.args);
        let (dir, address) = match arch::RENAME {
            Some(plain) if plain == c_long::from(call.data.nr) => {
                (libc::AT_FDCWD, arguments[index])
            }
            _ => (arguments[2 * index] as i32, arguments[2 * index + 1]),
        };
        let process = PathBuf::from(format!("/proc/{}", call.pid));
        let mut buffer = [0; libc::PATH_MAX as usize];
        let length = fs::File::open(process.join("mem"))?.read_at(&mut buffer, address)?;
        let path = CStr::from_bytes_until_nul(&buffer[..length]).map_err(io::Error::other)?;
        let start = match dir {
            libc::AT_FDCWD => process.join("cwd"),
            dir => process.join(format!("fd/{dir}")),
        };
        Ok(start.join(OsStr::from_bytes(path.to_bytes())))
    }
}
