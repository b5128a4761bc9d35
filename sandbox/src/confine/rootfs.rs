//! Builds the sandbox's file system.
//!
//! Every source is first opened as a detached mount. Only once the host's root is gone are they
//! attached, so no symlink on the way to a mount point can lead to the host.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags, UnmountFlags, fsconfig_create, fsconfig_set_flag, fsconfig_set_string,
};

use super::{Mount, Source, Step, checked};

/// The directories that are in memory.
pub(super) const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
/// These check only the caller's uid on the host, so a sandbox that root started could write them.
const KERNEL_CONTROLS: [&str; 6] = ["sys", "sysrq-trigger", "irq", "bus", "fs", "acpi"];

/// Makes `mounts`, with `/proc`, `/dev` and `/tmp`, all that this mount namespace holds.
pub(super) fn enter(mounts: &[Mount]) -> io::Result<()> {
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", private).step("mount in a user namespace")?;

    let mut mounts = [&standard_mounts(), mounts].concat();
    mounts.sort_by(|a, b| a.at.cmp(&b.at));
    let named = |mount: &Mount| format!("mount {}", mount.at.display());
    let opened: Vec<_> = mounts
        .iter()
        .map(|mount| open(&mount.source).step(named(mount)))
        .collect::<io::Result<_>>()?;
    let proc = filesystem("proc", &[], &[]).step("mount /proc")?;
    let terminals = filesystem("devpts", &[("ptmxmode", "0666")], &[]).step("mount /dev/pts")?;

    let root = memory("0755")?;
    attach(&root, Path::new("/tmp"))?;
    rustix::process::fchdir(&root)?;
    rustix::process::pivot_root(".", ".").step("change the root")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;

    attach(&proc, Path::new("/proc"))?;
    attach(&terminals, Path::new("/dev/pts"))?;
    for control in KERNEL_CONTROLS.map(|name| Path::new("/proc").join(name)) {
        if control.exists() {
            attach(&read_only(&control)?, &control)?;
        }
    }
    for (mount, opened) in mounts.iter().zip(&opened) {
        place(mount, opened.as_ref()).step(named(mount))?;
    }
    // Sealed last, since mount points had to be made in them.
    let masks = mounts
        .iter()
        .zip(&opened)
        .filter(|(mount, _)| mount.source == Source::Empty);
    masks
        .flat_map(|(_, opened)| opened)
        .chain([&root])
        .try_for_each(|mount| seal(mount, 0))
}

fn standard_mounts() -> Vec<Mount> {
    let devices = DEVICES.map(|name| Path::new("/dev").join(name));
    let devices = devices
        .into_iter()
        .filter(|device| device.exists())
        .map(Mount::read_only);
    let links = DEVICE_LINKS.map(|(at, target)| Mount::new(at, Source::Symlink(target.into())));
    let temporary = TEMPORARY.map(|at| Mount::new(at, Source::Memory));
    devices.chain(links).chain(temporary).collect()
}

fn open(source: &Source) -> io::Result<Option<OwnedFd>> {
    Ok(Some(match source {
        Source::ReadOnly(path) => read_only(path)?,
        Source::Writable(path) => bind(path)?,
        Source::Overlay { lower, upper, work } => overlay(lower, upper, work)?,
        Source::Empty => memory("0755")?,
        Source::Memory => memory("1777")?,
        Source::Symlink(_) | Source::File(_) => return Ok(None),
    }))
}

fn place(mount: &Mount, opened: Option<&OwnedFd>) -> io::Result<()> {
    if let Some(parent) = mount.at.parent() {
        fs::create_dir_all(parent)?;
    }
    match &mount.source {
        Source::Symlink(target) => std::os::unix::fs::symlink(target, &mount.at),
        Source::File(text) => {
            let staged = Path::new("/.staged");
            fs::write(staged, text)?;
            attach(&read_only(staged)?, &mount.at)?;
            fs::remove_file(staged)
        }
        _ => opened.map_or(Ok(()), |opened| attach(opened, &mount.at)),
    }
}

fn attach(mount: &OwnedFd, at: &Path) -> io::Result<()> {
    if at.symlink_metadata().is_err() {
        if FileType::from_raw_mode(rustix::fs::fstat(mount)?.st_mode).is_dir() {
            fs::create_dir_all(at)?;
        } else {
            fs::File::create(at)?;
        }
    }
    Ok(rustix::mount::move_mount(
        mount,
        "",
        CWD,
        at,
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
    )?)
}

fn bind(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    Ok(rustix::mount::open_tree(CWD, path, flags)?)
}

fn read_only(path: &Path) -> io::Result<OwnedFd> {
    let mount = bind(path)?;
    seal(&mount, libc::AT_RECURSIVE)?;
    Ok(mount)
}

fn seal(mount: &OwnedFd, flags: libc::c_int) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    // SAFETY: the path is a C string, and the size passed is that of the structure passed.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH | flags,
            &attributes,
            size_of_val(&attributes),
        )
    })?;
    Ok(())
}

fn memory(mode: &str) -> io::Result<OwnedFd> {
    filesystem("tmpfs", &[("mode", mode)], &[])
}

/// Layers are named by descriptor, since a comma or colon in a path would be read as a separator.
/// `volatile` spares the unmount a sync of the whole disk: durability comes from git.
fn overlay(lower: &[PathBuf], upper: &Path, work: &Path) -> io::Result<OwnedFd> {
    let mut held = Vec::new();
    let mut name = |dir: &Path| {
        let dir = rustix::fs::open(dir, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let name = format!("/proc/self/fd/{}", dir.as_raw_fd());
        held.push(dir);
        io::Result::Ok(name)
    };
    let lower = lower
        .iter()
        .map(|dir| name(dir))
        .collect::<io::Result<Vec<_>>>()?
        .join(":");
    let options = [
        ("lowerdir", &*lower),
        ("upperdir", &name(upper)?),
        ("workdir", &name(work)?),
    ];
    filesystem("overlay", &options, &["userxattr", "volatile"])
}

fn filesystem(kind: &str, options: &[(&str, &str)], flags: &[&str]) -> io::Result<OwnedFd> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        fsconfig_set_string(context.as_fd(), *key, *value)?;
    }
    for flag in flags {
        fsconfig_set_flag(context.as_fd(), *flag)?;
    }
    fsconfig_create(context.as_fd())?;
    let attributes = MountAttrFlags::MOUNT_ATTR_NOSUID;
    Ok(rustix::mount::fsmount(
        context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        attributes,
    )?)
}
