//! Kills the process that it is preloaded into, at a chosen edge of a SQLite commit. The harness
//! compiles it with `rustc`.
//!
//! The edges are counted from 0, and each commit has two: before its first write to the log, when
//! all that led up to it has been done, and after its sync, when nothing that follows from it has.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

const NEXT_LIBRARY: isize = -1;
const SIGKILL: c_int = 9;

static EDGES: AtomicU32 = AtomicU32::new(0);
static IS_WRITING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn dlsym(library: isize, name: *const c_char) -> *const c_void;
    safe fn raise(signal: c_int) -> c_int;
}

fn cross(file: c_int, is_writing: bool) {
    let is_log = std::fs::read_link(format!("/proc/self/fd/{file}"))
        .is_ok_and(|path| path.ends_with("proctor.db-wal"));
    if is_log
        && IS_WRITING.swap(is_writing, SeqCst) != is_writing
        && std::env::var("TRIPWIRE") == Ok(EDGES.fetch_add(1, SeqCst).to_string())
    {
        raise(SIGKILL);
    }
}

/// # Safety
///
/// `F` must be the type of the C library's function of this name.
unsafe fn real<F>(name: &CStr) -> F {
    // SAFETY: a function pointer has the size of any other, and the caller vouches for its type.
    unsafe { std::mem::transmute_copy(&dlsym(NEXT_LIBRARY, name.as_ptr())) }
}

#[unsafe(no_mangle)]
extern "C" fn pwrite64(file: c_int, bytes: *const c_void, count: usize, offset: i64) -> isize {
    cross(file, true);
    // SAFETY: it has the type of this function.
    unsafe {
        real::<extern "C" fn(c_int, *const c_void, usize, i64) -> isize>(c"pwrite64")(
            file, bytes, count, offset,
        )
    }
}

#[unsafe(no_mangle)]
extern "C" fn fsync(file: c_int) -> c_int {
    // SAFETY: it has the type of this function.
    let result = unsafe { real::<extern "C" fn(c_int) -> c_int>(c"fsync")(file) };
    cross(file, false);
    result
}
