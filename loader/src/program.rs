//! A program in the kernel.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use bytemuck::Pod;
use libbpf_rs::{MapCore, MapHandle, libbpf_sys as sys};

use crate::{Error, Result, Table};

/// A program's code can use 64, and more may be bound to it.
const MAX_USED_MAPS: usize = 256;

#[derive(Debug)]
pub struct Program {
    fd: OwnedFd,
    pub id: u32,
    pub name: String,
    /// What is left after the verifier has removed dead code and inlined helpers.
    pub instructions: u32,
    /// The size of the machine code, for a card too.
    pub translated_bytes: u32,
    /// Runs so far and their total time, counted only while [`time_programs`] is in force.
    pub runs: (u64, Duration),
    map_ids: Vec<u32>,
    takes_skb: bool,
}

impl Program {
    /// Needs `CAP_SYS_ADMIN`.
    pub fn from_id(id: u32) -> Result<Self> {
        // SAFETY: the call takes no pointer.
        let fd = unsafe { sys::bpf_prog_get_fd_by_id(id) };
        Self::from_fd(own(fd, "open a BPF program by its id")?.as_fd())
    }

    /// libbpf leaves names out once its probe for them has failed, for whatever cause. No later
    /// shunt would know such a program for its own.
    pub(crate) fn newly_loaded(fd: BorrowedFd<'_>) -> Result<Self> {
        Some(Self::from_fd(fd)?).filter(|program| !program.name.is_empty()).ok_or_else(|| {
            Error::Object("a probe of the kernel has failed, so programs lack their names".into())
        })
    }

    fn from_fd(fd: BorrowedFd<'_>) -> Result<Self> {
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
            runs: (info.run_cnt, Duration::from_nanos(info.run_time_ns)),
            translated_bytes: info.jited_prog_len,
            takes_skb: info.type_ == sys::BPF_PROG_TYPE_SCHED_CLS,
            map_ids,
        })
    }

    pub fn uses_map(&self, id: u32) -> bool {
        self.map_ids.contains(&id)
    }

    /// The program's map `name`, if it has one of this layout. Needs `CAP_SYS_ADMIN`.
    pub fn table<K: Pod, V: Pod>(&self, name: &str) -> Option<Table<K, V>> {
        let mut maps = self.map_ids.iter().filter_map(|&id| MapHandle::from_map_id(id).ok());
        Table::new(maps.find(|map| map.name() == name)?).ok()
    }

    /// Runs an iterator program over the caller's network namespace; the file has its output.
    pub fn iterate(&self) -> Result<File> {
        // SAFETY: the options may be null.
        let link = unsafe {
            sys::bpf_link_create(self.fd.as_raw_fd(), 0, sys::BPF_TRACE_ITER, std::ptr::null())
        };
        let link = own(link, "attach a BPF iterator")?;
        // SAFETY: the call takes no pointer.
        own(unsafe { sys::bpf_iter_create(link.as_raw_fd()) }, "start a BPF iterator")
            .map(File::from)
    }

    /// Runs a program once on `frame`, as if `ifindex` had received it, and sends nothing.
    /// Returns the verdict and the frame as the program left it.
    pub fn run(&self, frame: &[u8], ifindex: Option<u32>) -> Result<(u32, Vec<u8>)> {
        // Room for a program that grows the frame.
        let mut output = vec![0; frame.len() + 256];
        let of_xdp = ifindex.filter(|_| !self.takes_skb).map(|ingress_ifindex| sys::xdp_md {
            data_end: frame.len() as u32,
            ingress_ifindex,
            ..Default::default()
        });
        // The start of `struct __sk_buff`, whose eleventh word is the ifindex.
        let of_tc = ifindex.map(|ifindex| [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, ifindex]);
        let (context, context_size) = match (&of_xdp, &of_tc) {
            (Some(context), _) => (std::ptr::from_ref(context).cast(), size_of_val(context)),
            (_, Some(context)) => (context.as_ptr().cast(), size_of_val(context)),
            _ => (std::ptr::null(), 0),
        };
        let mut options = sys::bpf_test_run_opts {
            sz: size_of::<sys::bpf_test_run_opts>() as _,
            data_in: frame.as_ptr().cast(),
            data_size_in: frame.len() as u32,
            data_out: output.as_mut_ptr().cast(),
            data_size_out: output.len() as u32,
            ctx_in: context,
            ctx_size_in: context_size as u32,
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

/// Has the kernel time every BPF program for as long as the descriptor is held.
pub fn time_programs() -> Result<OwnedFd> {
    // SAFETY: the call takes no pointer.
    own(unsafe { sys::bpf_enable_stats(sys::BPF_STATS_RUN_TIME) }, "turn BPF statistics on")
}

/// Takes the result of a call that has just made a descriptor.
fn own(fd: i32, action: &'static str) -> Result<OwnedFd> {
    if fd < 0 {
        return Err(Error::last_os_error(action));
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
