//! The launcher, and its child: process 1 of the sandbox, whose exit ends every other.

#![allow(unsafe_code)]

use std::io::{self, BufRead, BufReader, IoSlice, Read, Seek, Write};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, exit};
use std::sync::OnceLock;
use std::{fs, thread};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{DumpableBehavior, Pid, Signal, WaitOptions, getegid, geteuid, wait};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};

use super::{
    Exit, FAILED, GRACE, LAUNCHER_ARGUMENT, Overrun, Plan, STARTED, Source, Step, TERMINATE,
    WORKER_ID, checked, rename, rootfs, seccomp, watchdog,
};

/// The cap that the watchdog has ended the sandbox for.
static OVERRUN: OnceLock<Overrun> = OnceLock::new();

/// If this process was started as a [`Launcher`](super::Launcher), runs the sandbox and exits.
/// Call it first in `main`, before any thread exists.
pub fn serve_if_launcher() {
    if std::env::args_os()
        .nth(1)
        .is_none_or(|argument| argument != LAUNCHER_ARGUMENT)
    {
        return;
    }
    // SAFETY: no code in this process owns a descriptor yet. Any that was inherited would be a way
    // out of the sandbox.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    let Ok(mut control) = io::stdin()
        .as_fd()
        .try_clone_to_owned()
        .map(UnixStream::from)
    else {
        exit(1)
    };
    // Nobody is left to tell if one of these writes fails.
    let _ = match start(&control) {
        Ok(command) => {
            let code = supervise(command);
            let exit = OVERRUN
                .get()
                .map_or(Exit::Code(code), |&overrun| Exit::Overran(overrun));
            writeln!(control, "{}", serde_json::json!(exit))
        }
        Err(error) => write!(control, "{}{error}", char::from(FAILED)),
    };
    exit(0)
}

/// Keeps whatever this process inherited from reaching the programs that it starts, so that a
/// supervisor does not hold its caller's pipes and locks.
pub fn withhold_inherited_descriptors() {
    // SAFETY: this only marks descriptors as close-on-exec, as Rust marks all of its own.
    unsafe {
        libc::syscall(
            libc::SYS_close_range,
            3,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        )
    };
}

/// Returns in init only, with the command running.
fn start(control: &UnixStream) -> io::Result<Pid> {
    let mut requests = BufReader::new(control.try_clone()?);
    let mut line = String::new();
    requests.read_line(&mut line)?;
    let plan: Plan = serde_json::from_str(&line)?;

    let null = fs::OpenOptions::new()
        .read(true)
        .write(true)
        .open("/dev/null")?;
    let release_output = move || -> io::Result<()> {
        rustix::stdio::dup2_stdout(&null)?;
        Ok(rustix::stdio::dup2_stderr(&null)?)
    };

    let is_root = geteuid().is_root();
    enter_namespaces()?;
    // SAFETY: this process has one thread, so the child is free to do anything.
    if checked(unsafe { libc::fork() }).step("fork")? != 0 {
        release_output()?;
        let _ = wait(WaitOptions::empty());
        exit(0);
    }
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    rustix::system::sethostname(b"proctor")?;
    watchdog::set_backstops(plan.caps, is_root).step("set limits")?;
    rootfs::enter(&plan.mounts)?;
    raise_loopback().step("bring up loopback")?;
    let listen = |&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).step(port);
    let listeners = plan
        .ports
        .iter()
        .map(listen)
        .collect::<io::Result<Vec<_>>>()?;
    drop_privileges().step("drop privileges")?;

    let command = spawn(&plan)?;
    release_output()?;
    announce(control, &listeners)?;
    thread::spawn(move || obey(requests));
    thread::spawn(move || {
        OVERRUN.get_or_init(|| watchdog::watch(plan.caps));
        signal_all(libc::SIGKILL);
    });
    Ok(command)
}

fn enter_namespaces() -> io::Result<()> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    rustix::process::setsid()?;
    let namespaces = UnshareFlags::NEWUSER
        | UnshareFlags::NEWNS
        | UnshareFlags::NEWPID
        | UnshareFlags::NEWNET
        | UnshareFlags::NEWIPC
        | UnshareFlags::NEWUTS;
    // SAFETY: only unsharing the descriptor table is hazardous, and that is not asked for.
    unsafe { rustix::thread::unshare_unsafe(namespaces) }.step("create a user namespace")?;
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{WORKER_ID} {uid} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{WORKER_ID} {gid} 1")))
        .step("map the user into its namespace")
}

fn raise_loopback() -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_flags: libc::IFF_UP as _,
        },
    };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    // SAFETY: SIOCSIFFLAGS reads the name and flags of an `ifreq`, and both are set.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) })?;
    Ok(())
}

fn drop_privileges() -> io::Result<()> {
    // The kernel refuses the first number past its last capability.
    for capability in (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            Err(Errno::INVAL) => break,
            result => result?,
        }
    }
    let none = CapabilitySet::empty();
    let sets = CapabilitySets {
        effective: none,
        permitted: none,
        inheritable: none,
    };
    rustix::thread::set_capabilities(None, sets)?;
    rustix::thread::set_no_new_privs(true)?;
    // The command runs as the same user: keep it from tracing init or taking the control socket.
    Ok(rustix::process::set_dumpable_behavior(
        DumpableBehavior::NotDumpable,
    )?)
}

/// A seccomp filter binds one thread and its children. So a thread of its own installs the filter
/// and starts the command, which leaves init free to answer the filter's notifications.
fn spawn(plan: &Plan) -> io::Result<Pid> {
    let mut stdin = fs::File::from(memfd_create("stdin", MemfdFlags::CLOEXEC)?);
    stdin.write_all(plan.stdin.as_bytes())?;
    stdin.rewind()?;
    let (program, arguments) = plan.argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .envs(&plan.env)
        .current_dir(&plan.cwd)
        .stdin(stdin);

    let mounted = plan
        .mounts
        .iter()
        .filter(|mount| matches!(mount.source, Source::Writable(_)) && mount.at.is_file());
    let mounted: Vec<_> = mounted.map(|mount| mount.at.clone()).collect();
    let (program, needs_renames) = (program.clone(), !mounted.is_empty());
    let filtered = thread::spawn(move || {
        let renames = seccomp::install().step("install the system call filter")?;
        if needs_renames && renames.is_none() {
            return Err(io::Error::other(
                "a login cannot be lent under another listening seccomp filter, as on WSL",
            ));
        }
        io::Result::Ok((
            renames,
            command.spawn().step(format_args!("run {program}"))?,
        ))
    });
    let (renames, child) = filtered.join().expect("spawning does not panic")?;
    if let Some(renames) = renames {
        thread::spawn(move || renames.serve(|call| rename::assist(call, &mounted)));
    }
    Ok(Pid::from_child(&child))
}

fn announce(control: &UnixStream, listeners: &[TcpListener]) -> io::Result<()> {
    let sockets: Vec<_> = listeners.iter().map(AsFd::as_fd).collect();
    let message = SendAncillaryMessage::ScmRights(&sockets);
    let mut space = vec![MaybeUninit::uninit(); message.size()];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(message);
    sendmsg(
        control,
        &[IoSlice::new(&[STARTED])],
        &mut ancillary,
        SendFlags::empty(),
    )?;
    Ok(())
}

fn obey(mut requests: impl Read) {
    let mut request = [0];
    while requests.read_exact(&mut request).is_ok() {
        if request == [TERMINATE] {
            signal_all(libc::SIGTERM);
            thread::sleep(GRACE);
        }
        signal_all(libc::SIGKILL);
    }
    exit(0)
}

/// Waits for the command, then kills and reaps whatever it left behind.
fn supervise(command: Pid) -> u8 {
    let mut code = None;
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == command => {
                code = status
                    .exit_status()
                    .or(status.terminating_signal().map(|n| 128 + n));
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => {
                return code
                    .and_then(|code| code.try_into().ok())
                    .unwrap_or(u8::MAX);
            }
        }
        if code.is_some() {
            signal_all(libc::SIGKILL);
        }
    }
}

fn signal_all(signal: libc::c_int) {
    // SAFETY: `kill` takes no pointers. From process 1, -1 means the rest of its pid namespace.
    unsafe { libc::kill(-1, signal) };
}
