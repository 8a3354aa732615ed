//! Programs that libbpf has relocated, but that have no knob set and that the kernel has not seen.
//!
//! libbpf searches the kernel's types anew for every object, which takes longer than verifying a
//! pruned program. From a draft, any number of variants are loaded without it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_int, c_long};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::DirEntryExt;
use std::sync::Once;
use std::{fs, ptr};

use libbpf_rs::{AsRawLibbpf, Map, MapCore, MapHandle, OpenObject, libbpf_sys as sys};

use crate::image::Image;
use crate::prune::Instruction;
use crate::{Error, Knobs, Program, Result};

thread_local! {
    /// `Some` while this thread makes a draft.
    static TAKEN: RefCell<Option<BTreeMap<String, Image>>> = const { RefCell::new(None) };
}

pub struct Draft {
    /// Each under the descriptor by which the images name it.
    pub(crate) maps: BTreeMap<RawFd, MapHandle>,
    images: BTreeMap<String, Image>,
    modules: Vec<u64>,
}

impl Draft {
    pub(crate) fn of(open: OpenObject) -> libbpf_rs::Result<Self> {
        let modules = modules();
        TAKEN.set(Some(BTreeMap::new()));
        let object = open.load();
        let images = TAKEN.take().unwrap_or_default();
        let held = |map: Map<'_>| Ok((map.as_fd().as_raw_fd(), MapHandle::try_from(&map)?));
        // SAFETY: the map is alive.
        let is_made =
            |map: &Map<'_>| unsafe { sys::bpf_map__autocreate(map.as_libbpf_object().as_ptr()) };
        let maps = object?.maps().filter(is_made).map(held).collect::<libbpf_rs::Result<_>>()?;
        Ok(Self { maps, images, modules })
    }

    /// Whether it has `name`, and no module has come or gone that would be relocated against.
    pub fn offers(&self, name: &str) -> bool {
        self.images.contains_key(name) && self.modules == modules()
    }

    /// An empty map like its own `model`, but for the size.
    pub(crate) fn imitate(&self, model: &MapHandle, entries: u32) -> libbpf_rs::Result<MapHandle> {
        let info = model.info()?.info;
        let types = self.images.values().next().filter(|_| info.btf_value_type_id != 0);
        let options = sys::bpf_map_create_opts {
            sz: size_of::<sys::bpf_map_create_opts>() as _,
            map_flags: info.map_flags,
            btf_fd: types.map_or(0, |image| image.types as u32),
            btf_key_type_id: info.btf_key_type_id,
            btf_value_type_id: info.btf_value_type_id,
            ..Default::default()
        };
        let (kind, name) = (model.map_type(), Some(model.name()));
        MapHandle::create(kind, name, info.key_size, info.value_size, entries, &options)
    }

    /// `maps` has the descriptor to use for each of the draft's own.
    pub(crate) fn load(
        &self,
        name: &str,
        knobs: &Knobs,
        maps: &BTreeMap<RawFd, RawFd>,
    ) -> Result<Program> {
        let lacking = || Error::Object(format!("it lacks the program {name}"));
        let image = self.images.get(name).ok_or_else(lacking)?;
        let mut code = image.code.clone();
        knobs.apply_to_code(bytemuck::cast_slice_mut(&mut code))?;
        let mut named = BTreeSet::new();
        for load in code.iter_mut().filter(|instruction| instruction.is_wide()) {
            if matches!(load.source(), sys::BPF_PSEUDO_MAP_FD | sys::BPF_PSEUDO_MAP_VALUE) {
                load.immediate = maps.get(&load.immediate).copied().unwrap_or(-1);
                named.insert(load.immediate);
            }
        }
        let image = image.pruned(code);
        let own_name = CString::new(name).map_err(|_| lacking())?;
        let fd = image.load(&own_name, &mut []).or_else(|_| image.load_with_log(&own_name));
        let fd = fd.map_err(|(cause, log)| Error::Refused {
            what: format!("the program {name}"),
            cause: cause.into(),
            log,
        })?;
        // Those of dead code too: a successor finds them through the program.
        for map in named {
            // SAFETY: the options may be null.
            if unsafe { sys::bpf_prog_bind_map(fd.as_raw_fd(), map, ptr::null()) } != 0 {
                return Err(Error::last_os_error("bind a map to a BPF program"));
            }
        }
        Program::newly_loaded(fd.as_fd())
    }
}

/// A module that is loaded again has a new inode.
fn modules() -> Vec<u64> {
    let files = fs::read_dir("/sys/kernel/btf").into_iter().flatten().flatten();
    files.map(|file| file.ino()).collect()
}

/// Has libbpf show us each XDP and TC program before it loads it. Must precede opening an object.
pub(crate) fn intercept() {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        let options = sys::libbpf_prog_handler_opts {
            sz: size_of::<sys::libbpf_prog_handler_opts>() as _,
            prog_prepare_load_fn: Some(take_image),
            ..Default::default()
        };
        for (section, kind, attach_type) in [
            (c"xdp", sys::BPF_PROG_TYPE_XDP, sys::BPF_XDP),
            (c"tc", sys::BPF_PROG_TYPE_SCHED_CLS, 0),
        ] {
            // SAFETY: libbpf copies the name and the options. A failure leaves drafts empty.
            unsafe {
                sys::libbpf_register_prog_handler(section.as_ptr(), kind, attach_type, &options)
            };
        }
    });
}

/// While a draft is made, keeps the program and gives libbpf an empty one to load.
unsafe extern "C" fn take_image(
    program: *mut sys::bpf_program,
    options: *mut sys::bpf_prog_load_opts,
    _cookie: c_long,
) -> c_int {
    TAKEN.with_borrow_mut(|taken| {
        let Some(taken) = taken else { return 0 };
        let mut empty = [sys::BPF_ALU64 | sys::BPF_MOV, sys::BPF_JMP | sys::BPF_EXIT]
            .map(|opcode| Instruction { opcode: opcode as u8, ..Default::default() });
        // SAFETY: libbpf passes a live program and its options, and copies the new code.
        unsafe {
            let options = &mut *options;
            let name = CStr::from_ptr(sys::bpf_program__name(program)).to_string_lossy();
            match Image::of(program, options) {
                Ok(image) => taken.insert(name.into(), image),
                Err(error) => return -error.raw_os_error().unwrap_or(1),
            };
            (options.func_info, options.func_info_cnt) = (ptr::null(), 0);
            (options.line_info, options.line_info_cnt) = (ptr::null(), 0);
            sys::bpf_program__set_insns(program, empty.as_mut_ptr().cast(), empty.len() as _)
        }
    })
}
