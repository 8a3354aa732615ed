//! Makes applications, and readies them for linking into the host program.

use shunt_loader::{Knobs, Loader, MapDefinition, Maps};

use super::accounting::Accounting;
use super::dns::Dns;
use super::half_open::HalfOpen;
use super::tally::{self, Tally};
use super::{Analysis, App, AppSettings, Kind};
use crate::{Error, Result, Settings, abi};

const ACCOUNTING: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/accounting.bpf.o"));
const HALF_OPEN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/half_open.bpf.o"));
const DNS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/dns.bpf.o"));
/// The function that `SHUNT_APP` defines.
pub(super) const ENTRY: &str = "shunt_app";

pub struct Workshop {
    cpus: u32,
    multiplier: u64,
}

impl Workshop {
    pub fn new(cpus: u32, secret: u64) -> Self {
        Self { cpus, multiplier: secret | 1 }
    }

    /// Those of `names` that are not among `present` with the same code.
    pub fn make_missing(
        &self,
        names: &[&str],
        settings: &Settings,
        present: &[App],
    ) -> Result<Vec<App>> {
        let mut made: Vec<App> = Vec::new();
        for &name in names {
            let settings = settings.app(name).unwrap_or_default();
            let object = self.object(name, &settings)?;
            let former = present.iter().find(|app| app.name == name);
            if former.is_some_and(|app| app.object == object) {
                continue;
            }
            let is_free =
                |number: &usize| present.iter().chain(&made).all(|app| app.number != *number);
            let number =
                former.map(|app| app.number).or((0..abi::APP_NUMBERS as usize).find(is_free));
            let app = self.make(name, number.unwrap_or(0), settings, object);
            made.push(
                app.map_err(|error| Error::Refused(format!("application `{name}`: {error}")))?,
            );
        }
        Ok(made)
    }

    fn object(&self, name: &str, settings: &AppSettings) -> Result<Vec<u8>> {
        let knobs = Knobs::default()
            .with(abi::KNOB_TALLY_BITS, tally::set_bits(self.cpus))
            .with(abi::KNOB_TALLY_MULTIPLIER, self.multiplier)
            .with(abi::KNOB_DNS_BLOCKS, settings.block.is_some());
        let knobs = settings.by.clone().unwrap_or_default().add_to(knobs);
        Ok(knobs.apply(match settings.kind(name) {
            Some(Kind::Accounting) => ACCOUNTING,
            Some(Kind::HalfOpen) => HALF_OPEN,
            Some(Kind::Dns) => DNS,
            _ => return Ok(settings.compiled.clone()),
        })?)
    }

    /// The maps are made here, so that the kernel knows them by the application's own names.
    fn make(
        &self,
        name: &str,
        number: usize,
        settings: AppSettings,
        object: Vec<u8>,
    ) -> Result<App> {
        let is_variable =
            |map: &MapDefinition| map.name.contains(".bss") || map.name.contains(".data");
        if MapDefinition::all_in(&object)?.iter().any(is_variable) {
            let problem =
                "a global variable would be lost whenever the pipeline changes: use a map";
            return Err(Error::Refused(problem.into()));
        }
        let (kind, knobs) = (settings.kind(name), Knobs::default());
        let mut loader = Loader::new(&object, &knobs);
        if kind != Some(Kind::Own) {
            loader = loader.resize(tally::MAP, (2 * self.cpus) << tally::set_bits(self.cpus));
        }
        let maps = loader.load([])?.maps;
        let analysis: Option<Box<dyn Analysis>> = match kind {
            Some(Kind::Accounting) => Some(Box::new(Accounting::default())),
            Some(Kind::HalfOpen) => Some(Box::new(HalfOpen::open(&maps)?)),
            Some(Kind::Dns) => Some(Box::new(Dns::open(&maps)?)),
            _ => None,
        };
        let tally = analysis.is_some().then(|| Tally::open(&maps, self.cpus)).transpose()?;
        let built_in = tally.zip(analysis);
        Ok(App {
            name: name.into(),
            number,
            settings,
            running: false,
            object,
            maps,
            built_in,
            unread_banks: 0,
        })
    }
}

/// What the host program must be linked and loaded with.
#[derive(Default)]
pub struct Linkage {
    pub objects: Vec<Vec<u8>>,
    /// Under the names that they have in `objects`.
    pub maps: Maps,
    pub has_own_apps: bool,
    numbers: Vec<u32>,
}

impl Linkage {
    pub(crate) fn of<'a>(apps: impl Iterator<Item = &'a App>) -> Result<Self> {
        let mut linkage = Self::default();
        for (place, app) in apps.enumerate() {
            let new_name = |name: &str| match name {
                ENTRY => format!("{ENTRY}_{place}"),
                _ => format!("app{place}_{name}"),
            };
            linkage.objects.push(shunt_loader::rename(&app.object, new_name)?);
            linkage.maps.adopt(&app.maps, new_name)?;
            linkage.has_own_apps |= app.built_in.is_none();
            linkage.numbers.push(app.number as u32);
        }
        Ok(linkage)
    }

    pub fn add_to(&self, knobs: Knobs) -> Knobs {
        let number = |place| self.numbers.get(place as usize).copied().unwrap_or(0);
        (0..abi::MAX_APPS)
            .fold(knobs, |knobs, place| knobs.with(abi::KNOB_APP_NUMBER + place, number(place)))
            .with(abi::KNOB_APP_COUNT, self.numbers.len() as u32)
    }
}
