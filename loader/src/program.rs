//! A program in the kernel.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libbpf_rs::{MapHandle, libbpf_sys as sys};

use crate::{Error, Result};

/// The kernel's own limit for one program.
const MAX_USED_MAPS: usize = 64;

#[derive(Debug)]
pub struct Program {
    fd: OwnedFd,
    pub id: u32,
    pub name: String,
    /// What is left after the verifier has removed dead code and inlined helpers.
    pub instructions: u32,
    map_ids: Vec<u32>,
}

impl Program {
    /// Needs `CAP_SYS_ADMIN`.
    pub fn from_id(id: u32) -> Result<Self> {
        // SAFETY: the call takes no pointer.
        let fd = unsafe { sys::bpf_prog_get_fd_by_id(id) };
        if fd < 0 {
            return Err(Error::last_os_error("open a BPF program by its id"));
        }
        // SAFETY: the kernel just made this descriptor, and nothing else owns it.
        Self::from_fd(unsafe { OwnedFd::from_raw_fd(fd) }.as_fd())
    }

    pub(crate) fn from_fd(fd: BorrowedFd<'_>) -> Result<Self> {
        let mut map_ids = vec![0u32; MAX_USED_MAPS];
        let mut info = sys::bpf_prog_info {
            nr_map_ids: MAX_USED_MAPS as u32,
            map_ids: map_ids.as_mut_ptr() as u64,
            ..Default::default()
        };
        let mut size = size_of_val(&info) as u32;
        // SAFETY: `info` and the array that it points to have the sizes given.
        if unsafe { sys::bpf_prog_get_info_by_fd(fd.as_raw_fd(), &mut info, &mut size) } != 0 {
            return Err(Error::last_os_error("read a BPF program's details"));
        }
        map_ids.truncate(info.nr_map_ids as usize);
        Ok(Self {
            fd: fd
                .try_clone_to_owned()
                .map_err(|cause| Error::System { action: "hold a BPF program", cause })?,
            id: info.id,
            name: info.name.iter().take_while(|&&c| c != 0).map(|&c| c as u8 as char).collect(),
            instructions: info.xlated_prog_len / 8,
            map_ids,
        })
    }

    /// The maps that the program uses. Needs `CAP_SYS_ADMIN`.
    pub fn maps(&self) -> impl Iterator<Item = MapHandle> {
        self.map_ids.iter().filter_map(|&id| MapHandle::from_map_id(id).ok())
    }

    /// Runs an XDP program once on `frame`, as if `ifindex` had received it, and sends nothing.
    /// Returns the verdict and the frame as the program left it.
    pub fn run(&self, frame: &[u8], ifindex: Option<u32>) -> Result<(u32, Vec<u8>)> {
        // Room for a program that grows the frame.
        let mut output = vec![0; frame.len() + 256];
        let context = ifindex.map(|ingress_ifindex| sys::xdp_md {
            data_end: frame.len() as u32,
            ingress_ifindex,
            ..Default::default()
        });
        let mut options = sys::bpf_test_run_opts {
            sz: size_of::<sys::bpf_test_run_opts>() as _,
            data_in: frame.as_ptr().cast(),
            data_size_in: frame.len() as u32,
            data_out: output.as_mut_ptr().cast(),
            data_size_out: output.len() as u32,
            ctx_in: context.as_ref().map_or(std::ptr::null(), std::ptr::from_ref).cast(),
            ctx_size_in: context.as_ref().map_or(0, size_of_val) as u32,
            ..Default::default()
        };
        // SAFETY: each pointer in `options` is to a live buffer of the size beside it.
        if unsafe { sys::bpf_prog_test_run_opts(self.fd.as_raw_fd(), &mut options) } != 0 {
            return Err(Error::last_os_error("run a BPF program"));
        }
        output.truncate(options.data_size_out as usize);
        Ok((options.retval, output))
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
