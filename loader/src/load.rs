//! Turns an object into programs and maps in the kernel.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd};

use libbpf_rs::{MapCore, MapHandle, ObjectBuilder, OpenObject, PrintLevel};

use crate::{Draft, Error, Knobs, Maps, Program, Result, draft};

thread_local! {
    static LOG: RefCell<String> = const { RefCell::new(String::new()) };
}

pub struct Loaded<const N: usize> {
    pub programs: [Program; N],
    pub maps: Maps,
}

pub struct Loader<'a> {
    object: &'a [u8],
    knobs: &'a Knobs,
    reused: BTreeMap<String, &'a MapHandle>,
    sizes: BTreeMap<&'a str, u32>,
    offload: Option<u32>,
    wanted: Option<Vec<&'a str>>,
}

impl<'a> Loader<'a> {
    pub fn new(object: &'a [u8], knobs: &'a Knobs) -> Self {
        Self {
            object,
            knobs,
            reused: BTreeMap::new(),
            sizes: BTreeMap::new(),
            offload: None,
            wanted: None,
        }
    }

    /// Uses `maps` instead of making new ones, except for those named in `private`.
    #[must_use]
    pub fn reuse(mut self, maps: &'a Maps, private: &[&str]) -> Self {
        let all = maps.0.iter().map(|(name, map)| (name.clone(), map));
        self.reused.extend(all.filter(|(name, _)| !private.contains(&name.as_str())));
        self
    }

    /// Uses the map `name` of `maps` for the one that the object calls `alias`.
    #[must_use]
    pub fn reuse_as(mut self, maps: &'a Maps, name: &str, alias: String) -> Self {
        self.reused.extend(maps.0.get(name).map(|map| (alias, map)));
        self
    }

    #[must_use]
    pub fn resize(mut self, map: &'a str, entries: u32) -> Self {
        self.sizes.insert(map, entries);
        self
    }

    /// Loads onto the card behind `ifindex`, and makes no map but `maps`: a card refuses one of a
    /// type that it lacks even if nothing uses it.
    #[must_use]
    pub fn offload(mut self, ifindex: u32, maps: &'a [String]) -> Self {
        self.offload = Some(ifindex);
        self.only(maps.iter().map(String::as_str))
    }

    /// Makes no map but these, for a program that shares headers with larger ones.
    #[must_use]
    pub fn only(mut self, maps: impl IntoIterator<Item = &'a str>) -> Self {
        self.wanted = Some(Vec::from_iter(maps));
        self
    }

    /// The object, specialised and ready for someone else to load its programs in `names`.
    pub fn open(self, names: &[&str]) -> Result<OpenObject> {
        self.open_bytes(&self.knobs.apply(self.object)?, names)
    }

    fn open_bytes(&self, bytes: &[u8], names: &[&str]) -> Result<OpenObject> {
        listen_to_libbpf();
        draft::intercept();
        let refused = |cause| refusal(names, cause);

        let mut builder = ObjectBuilder::default();
        let mut open = builder.name("shunt").and_then(|b| b.open_memory(bytes)).map_err(refused)?;
        for mut program in open.progs_mut() {
            let wanted = names.iter().any(|name| program.name() == *name);
            program.set_autoload(wanted);
            if let Some(ifindex) = self.offload {
                program.set_ifindex(ifindex);
            }
        }
        for mut map in open.maps_mut() {
            let name = map.name().to_string_lossy().into_owned();
            if let Some(wanted) = &self.wanted {
                map.set_autocreate(wanted.contains(&name.as_str())).map_err(refused)?;
            }
            if let Some(ifindex) = self.offload {
                map.set_map_ifindex(ifindex);
            } else if let Some(existing) = self.reused.get(name.as_str()) {
                map.reuse_fd(existing.as_fd()).map_err(refused)?;
            } else if let Some(&entries) = self.sizes.get(name.as_str()) {
                map.set_max_entries(entries).map_err(refused)?;
            }
        }
        Ok(open)
    }

    /// Makes the maps and loads the programs in `names`.
    pub fn load<const N: usize>(self, names: [&str; N]) -> Result<Loaded<N>> {
        let refused = |cause| refusal(&names, cause);
        let object = self.open(&names)?.load().map_err(refused)?;
        let maps = Maps::of(object.maps().map(|map| MapHandle::try_from(&map))).map_err(refused)?;
        let mut programs = Vec::new();
        for name in names {
            if let Some(program) = object.progs().find(|program| program.name() == name) {
                programs.push(Program::newly_loaded(program.as_fd())?);
            }
        }
        let programs = programs
            .try_into()
            .map_err(|_| Error::Object(format!("it lacks one of the programs {names:?}")))?;
        Ok(Loaded { programs, maps })
    }

    /// Makes the maps, and a draft of the XDP or TC programs in `names`.
    pub fn draft(&self, names: &[&str]) -> Result<(Draft, Maps)> {
        let refused = |cause| refusal(&[], cause);
        let draft = Draft::of(self.open_bytes(self.object, names)?).map_err(refused)?;
        let maps = Maps::of(draft.maps.values().map(MapHandle::try_from)).map_err(refused)?;
        Ok((draft, maps))
    }

    /// As [`Self::load`], but without the code that the knobs make dead.
    pub fn load_pruned(self, name: &str) -> Result<Loaded<1>> {
        let (draft, maps) = self.draft(&[name])?;
        let own = draft.maps.iter().map(|(&named, map)| (named, map.as_fd().as_raw_fd()));
        Ok(Loaded { programs: [draft.load(name, self.knobs, &own.collect())?], maps })
    }

    /// The same from a draft of this object. Maps that are not reused must be ones that the draft
    /// made, and that start empty.
    pub fn load_from(self, draft: &Draft, name: &str) -> Result<Program> {
        let (mut made, mut descriptors) = (Vec::new(), BTreeMap::new());
        for (&named, model) in &draft.maps {
            let map = model.name().to_string_lossy().into_owned();
            let descriptor = if let Some(existing) = self.reused.get(&map) {
                existing.as_fd().as_raw_fd()
            } else {
                let entries = self.sizes.get(map.as_str()).copied().unwrap_or(model.max_entries());
                let new = draft.imitate(model, entries).map_err(|cause| refusal(&[], cause))?;
                let descriptor = new.as_fd().as_raw_fd();
                made.push(new);
                descriptor
            };
            descriptors.insert(named, descriptor);
        }
        draft.load(name, self.knobs, &descriptors)
    }
}

fn refusal(names: &[&str], cause: libbpf_rs::Error) -> Error {
    let what = names.first().map_or("the maps".into(), |name| format!("the program {name}"));
    Error::Refused { what, cause, log: what_libbpf_said() }
}

pub(crate) fn listen_to_libbpf() {
    libbpf_rs::set_print(Some((PrintLevel::Warn, |_, line| {
        LOG.with_borrow_mut(|log| log.push_str(&line));
    })));
    LOG.take();
}

pub(crate) fn what_libbpf_said() -> String {
    LOG.take()
}
