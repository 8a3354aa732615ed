//! One program as libbpf would hand it to the kernel.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::{io, ptr, slice};

use libbpf_rs::libbpf_sys as sys;

use crate::prune::{Instruction, prune};

const LICENCE: &CStr = c"Dual MIT/GPL";
const LOG_START: &str = "-- BEGIN PROG LOAD LOG --";
const LOG_END: &str = "-- END PROG LOAD LOG --";
const LOG_BYTES: usize = 1 << 24;
const MOST_LOG_BYTES: usize = 1 << 29;

pub struct Image {
    pub code: Vec<Instruction>,
    functions: Vec<sys::bpf_func_info>,
    lines: Vec<sys::bpf_line_info>,
    kind: sys::bpf_prog_type,
    attach_type: sys::bpf_attach_type,
    pub types: RawFd,
    /// The types of modules, which calls name by their index here.
    module_types: Vec<RawFd>,
    /// libbpf closes its own descriptors of all those types.
    _held: Vec<OwnedFd>,
}

impl Image {
    /// # Safety
    /// The arguments must be those of libbpf's callback.
    pub unsafe fn of(
        program: *mut sys::bpf_program,
        options: &sys::bpf_prog_load_opts,
    ) -> io::Result<Self> {
        // SAFETY: libbpf's arrays have these lengths, and its records are of these types.
        let (mut code, functions, lines, kind) = unsafe {
            let length = sys::bpf_program__insn_cnt(program) as usize;
            (
                copied::<Instruction>(sys::bpf_program__insns(program).cast(), length),
                copied(options.func_info.cast(), options.func_info_cnt as usize),
                copied(options.line_info.cast(), options.line_info_cnt as usize),
                sys::bpf_program__type(program),
            )
        };
        let (mut held, mut module_types) = (BTreeMap::new(), vec![0]);
        let mut hold = |fd: RawFd| -> io::Result<RawFd> {
            // SAFETY: libbpf keeps it open until the object is loaded.
            let copy = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned()?;
            Ok(held.entry(fd).or_insert(copy).as_raw_fd())
        };
        for at in 0..code.len() {
            let (instruction, index) = (code[at], code[at].offset as usize);
            if instruction.is_call() && instruction.source() == sys::BPF_PSEUDO_KFUNC_CALL {
                if index > 0 {
                    module_types.resize(module_types.len().max(index + 1), 0);
                    // SAFETY: libbpf has put this index into the call.
                    module_types[index] = hold(unsafe { *options.fd_array.add(index) })?;
                }
            } else if instruction.is_wide() && instruction.source() == sys::BPF_PSEUDO_BTF_ID {
                for half in code.get_mut(at + 1).into_iter().filter(|half| half.immediate != 0) {
                    half.immediate = hold(half.immediate)?;
                }
            }
        }
        let types = hold(options.prog_btf_fd as RawFd)?;
        Ok(Self {
            code,
            functions,
            lines,
            kind,
            attach_type: options.expected_attach_type,
            types,
            module_types,
            _held: held.into_values().collect(),
        })
    }

    pub fn pruned(&self, code: Vec<Instruction>) -> Self {
        let pruned = prune(code);
        let moved = |from: u32| pruned.places[from as usize] as u32;
        let functions = (self.functions.iter())
            .filter(|function| pruned.is_reached[function.insn_off as usize])
            .map(|&function| sys::bpf_func_info { insn_off: moved(function.insn_off), ..function });
        // Of the lines that fall on one place, the last is the one that holds there.
        let lines =
            BTreeMap::from_iter(self.lines.iter().map(|&line| (moved(line.insn_off), line)));
        let lines = (lines.range(..pruned.code.len() as u32))
            .map(|(&insn_off, &line)| sys::bpf_line_info { insn_off, ..line });
        Self {
            functions: functions.collect(),
            lines: lines.collect(),
            code: pruned.code,
            module_types: self.module_types.clone(),
            _held: Vec::new(),
            ..*self
        }
    }

    pub fn load(&self, name: &CStr, log: &mut [u8]) -> io::Result<OwnedFd> {
        let mut options = sys::bpf_prog_load_opts {
            sz: size_of::<sys::bpf_prog_load_opts>() as _,
            expected_attach_type: self.attach_type,
            prog_btf_fd: self.types as u32,
            fd_array: self.module_types.as_ptr(),
            func_info: self.functions.as_ptr().cast(),
            func_info_cnt: self.functions.len() as u32,
            func_info_rec_size: size_of::<sys::bpf_func_info>() as u32,
            line_info: self.lines.as_ptr().cast(),
            line_info_cnt: self.lines.len() as u32,
            line_info_rec_size: size_of::<sys::bpf_line_info>() as u32,
            log_level: u32::from(!log.is_empty()),
            log_size: log.len() as u32,
            log_buf: if log.is_empty() { ptr::null_mut() } else { log.as_mut_ptr().cast() },
            ..Default::default()
        };
        let (code, length) = (self.code.as_ptr().cast(), self.code.len() as _);
        // SAFETY: each pointer is to a live buffer of the size beside it.
        match unsafe {
            sys::bpf_prog_load(
                self.kind,
                name.as_ptr(),
                LICENCE.as_ptr(),
                code,
                length,
                &mut options,
            )
        } {
            // SAFETY: the descriptor is new.
            fd @ 0.. => Ok(unsafe { OwnedFd::from_raw_fd(fd) }),
            error => Err(io::Error::from_raw_os_error(-error)),
        }
    }

    /// The log is framed as libbpf frames it.
    pub fn load_with_log(&self, name: &CStr) -> std::result::Result<OwnedFd, (io::Error, String)> {
        let mut log = vec![0; LOG_BYTES];
        let mut outcome = self.load(name, &mut log);
        let is_cut = |error: &io::Error| error.kind() == io::ErrorKind::StorageFull;
        while outcome.as_ref().is_err_and(is_cut) && log.len() < MOST_LOG_BYTES {
            log = vec![0; 2 * log.len()];
            outcome = self.load(name, &mut log);
        }
        outcome.map_err(|error| match CStr::from_bytes_until_nul(&log).unwrap_or_default() {
            said if said.is_empty() => (error, String::new()),
            said => (error, format!("{LOG_START}\n{}{LOG_END}\n", said.to_string_lossy())),
        })
    }
}

/// # Safety
/// Unless `length` is 0, `start` must point to so many items.
unsafe fn copied<T: Copy>(start: *const T, length: usize) -> Vec<T> {
    // SAFETY: by the contract.
    if length == 0 { Vec::new() } else { unsafe { slice::from_raw_parts(start, length) }.to_vec() }
}
