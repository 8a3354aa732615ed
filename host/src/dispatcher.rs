//! libxdp's dispatcher, through which several programs share one XDP hook.

use std::ffi::CString;
use std::os::unix::fs::MetadataExt;
use std::{fs, io, ptr};

use libbpf_rs::{AsRawLibbpf, OpenObject};
use libxdp_sys as sys;

pub const NAME: &str = "xdp_dispatcher";
const BPFFS: &str = "/sys/fs/bpf";
/// After everyone else, where Linux would come. libxdp's default is 50.
const RUN_PRIORITY: u32 = 1000;

/// Whether the pins that hold a dispatcher together would outlive this process. A mount of its
/// own, which is all that it can have under `ip netns exec`, would not.
pub fn has_lasting_bpffs() -> bool {
    let device = |root: &str| fs::metadata(format!("{root}{BPFFS}")).map(|found| found.dev()).ok();
    rustix::fs::statfs(BPFFS).is_ok_and(|found| found.f_type as u32 == libc::BPF_FS_MAGIC as u32)
        && device("/proc/1/root") == device("")
}

/// The ids of the programs in the dispatcher on `ifindex`, or `None` if it cannot be joined.
pub fn members(ifindex: u32) -> Option<Vec<u32>> {
    if !has_lasting_bpffs() {
        return None;
    }
    silence();
    // SAFETY: the dispatcher is checked before use and closed once, after its programs were read.
    unsafe {
        let dispatcher = checked(sys::xdp_multiprog__get_from_ifindex(ifindex as _)).ok()?;
        let after = |program| checked(sys::xdp_multiprog__next_prog(program, dispatcher)).ok();
        let programs = std::iter::successors(after(ptr::null()), |&program| after(program));
        let ids = (!sys::xdp_multiprog__is_legacy(dispatcher))
            .then(|| programs.map(|program| sys::xdp_program__id(program)).collect());
        sys::xdp_multiprog__close(dispatcher);
        ids
    }
}

/// Loads the program `name` of `object` into the dispatcher on `ifindex`, which it makes if there
/// is none, and returns its id. On a kernel that has no dispatchers it may attach the program alone.
pub fn join(ifindex: u32, object: OpenObject, name: &str) -> io::Result<u32> {
    silence();
    let name = CString::new(name)?;
    // SAFETY: zero is each option's default. The object and the name outlive the program, which
    // is checked before use and closed once.
    unsafe {
        let mut options: sys::xdp_program_opts = std::mem::zeroed();
        options.sz = size_of_val(&options);
        options.obj = object.as_libbpf_object().as_ptr().cast();
        options.prog_name = name.as_ptr();
        let program = checked(sys::xdp_program__create(&mut options))?;
        let joined = status(sys::xdp_program__set_run_prio(program, RUN_PRIORITY))
            .and_then(|()| {
                status(sys::xdp_program__attach(
                    program,
                    ifindex as _,
                    sys::xdp_attach_mode_XDP_MODE_NATIVE,
                    0,
                ))
            })
            .map(|()| sys::xdp_program__id(program));
        sys::xdp_program__close(program);
        joined
    }
}

/// Takes the program `id` out, and the dispatcher too if that was its last.
pub fn leave(ifindex: u32, id: u32) -> io::Result<()> {
    silence();
    // SAFETY: the program is checked before use and closed once.
    unsafe {
        let program = checked(sys::xdp_program__from_id(id))?;
        let left = status(sys::xdp_program__detach(
            program,
            ifindex as _,
            sys::xdp_attach_mode_XDP_MODE_NATIVE,
            0,
        ));
        sys::xdp_program__close(program);
        left
    }
}

fn silence() {
    // SAFETY: libxdp takes a null function for no output.
    unsafe { sys::libxdp_set_print(None) };
    libbpf_rs::set_print(None);
}

fn status(code: libc::c_int) -> io::Result<()> {
    if code < 0 { Err(io::Error::from_raw_os_error(-code)) } else { Ok(()) }
}

/// libxdp reports failure by a null pointer, or by an error number in the pointer.
fn checked<T>(pointer: *mut T) -> io::Result<*mut T> {
    if pointer.is_null() {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: this looks only at the pointer's value.
    status(unsafe { sys::libxdp_get_error(pointer.cast()) } as _).map(|()| pointer)
}
