//! Turns an object into programs and maps in the kernel.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::fd::AsFd;

use bytemuck::Pod;
use libbpf_rs::{MapCore, MapHandle, ObjectBuilder, OpenObject, PrintLevel};

use crate::inner::by_id;
use crate::{Error, Knobs, MapDefinition, Program, RawTable, Result, Ring, SharedArray, Table};

thread_local! {
    static LOG: RefCell<String> = const { RefCell::new(String::new()) };
}

/// The maps of a loaded object, by name.
#[derive(Debug, Default)]
pub struct Maps(BTreeMap<String, MapHandle>);

impl Maps {
    /// Each with the name that it must have. Needs `CAP_SYS_ADMIN`.
    pub fn from_ids(ids: &[(String, u32)]) -> Result<Self> {
        let open = |(name, id): &(String, u32)| match by_id(*id)? {
            map if map.name() == name.as_str() => Ok((name.clone(), map)),
            _ => Err(Error::Object(format!("map {id} is not {name}"))),
        };
        ids.iter().map(open).collect::<Result<_>>().map(Self)
    }

    /// Those of `wanted` that are still there under their `ids`, with the same layout.
    pub fn surviving(wanted: &[MapDefinition], ids: &BTreeMap<String, u32>) -> Self {
        let open = |wanted: &MapDefinition| {
            let map = by_id(*ids.get(&wanted.name)?).ok()?;
            // The kernel keeps only the start of a name.
            let is_same = wanted.name.starts_with(&*map.name().to_string_lossy())
                && (map.map_type() as u32, map.key_size(), map.value_size(), map.max_entries())
                    == (wanted.kind, wanted.key_size, wanted.value_size, wanted.entries);
            is_same.then(|| (wanted.name.clone(), map))
        };
        Self(wanted.iter().filter_map(open).collect())
    }

    pub fn raw(&self, name: &str) -> Result<RawTable<'_>> {
        self.get(name).map(RawTable)
    }

    pub fn table<K: Pod, V: Pod>(&self, name: &str) -> Result<Table<K, V>> {
        Table::new(self.duplicate(name)?)
    }

    pub fn ring<T: Pod>(&self, name: &str) -> Result<Ring<T>> {
        Ring::new(self.duplicate(name)?)
    }

    pub fn shared<T: Pod>(&self, name: &str) -> Result<SharedArray<T>> {
        SharedArray::new(self.get(name)?)
    }

    /// Each map's name and its id in the kernel.
    pub fn ids(&self) -> impl Iterator<Item = (&str, u32)> {
        self.0.iter().filter_map(|(name, map)| Some((name.as_str(), map.info().ok()?.info.id)))
    }

    /// Takes in the maps of `other`, each under its `new_name`.
    pub fn adopt(&mut self, other: &Self, new_name: impl Fn(&str) -> String) -> Result<()> {
        for name in other.0.keys() {
            self.0.insert(new_name(name), other.duplicate(name)?);
        }
        Ok(())
    }

    fn duplicate(&self, name: &str) -> Result<MapHandle> {
        MapHandle::try_from(self.get(name)?).map_err(|cause| Error::Map { map: name.into(), cause })
    }

    fn get(&self, name: &str) -> Result<&MapHandle> {
        self.0.get(name).ok_or_else(|| Error::Object(format!("it has no map {name}")))
    }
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
        listen_to_libbpf();
        let refused = |cause| refusal(names, cause);

        let bytes = self.knobs.apply(self.object)?;
        let mut builder = ObjectBuilder::default();
        let mut open =
            builder.name("shunt").and_then(|b| b.open_memory(&bytes)).map_err(refused)?;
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

        let mut maps = Maps::default();
        for map in object.maps() {
            let handle = MapHandle::try_from(&map).map_err(refused)?;
            maps.0.insert(map.name().to_string_lossy().into_owned(), handle);
        }
        let mut programs = Vec::new();
        for name in names {
            if let Some(program) = object.progs().find(|program| program.name() == name) {
                programs.push(Program::from_fd(program.as_fd())?);
            }
        }
        let programs = programs
            .try_into()
            .map_err(|_| Error::Object(format!("it lacks one of the programs {names:?}")))?;
        Ok(Loaded { programs, maps })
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
