//! Applications: BPF objects that the dispatch stage calls, each with its half in the daemon.

mod accounting;
mod blame;
mod compile;
mod dns;
mod half_open;
mod ledger;
mod settings;
mod tally;
mod workshop;

pub use compile::compile;
pub use settings::{AppSettings, Kind};
pub use workshop::Linkage;
pub(crate) use workshop::Workshop;

use shunt_loader::Maps;

use self::accounting::Key;
use self::tally::{Counts, Tally};
use crate::ipfix::Export;
use crate::{Alert, AppState, Error, Moment, Result, Row, Talker, abi};

pub(crate) struct App {
    pub name: String,
    /// Its place in `wanted_by`.
    pub number: usize,
    pub settings: AppSettings,
    pub running: bool,
    /// Specialised, and with its own names.
    object: Vec<u8>,
    maps: Maps,
    /// `None` for the operator's own, whose other half is a program of theirs.
    built_in: Option<(Tally, Box<dyn Analysis>)>,
    /// How many more intervals can find something in its tables.
    unread_banks: u8,
}

/// An interval that has just ended.
pub(crate) struct Period {
    pub end: Moment,
    pub seconds: f64,
    pub bank: u32,
    /// By this machine's own UDP sockets.
    pub datagrams_sent: u64,
}

#[derive(Default)]
pub(crate) struct Findings {
    /// The worst first.
    pub alerts: Vec<Alert>,
    pub overflow: u64,
    pub blocked: u64,
    /// The heaviest first.
    pub talkers: Vec<Talker>,
    pub export: Option<Export>,
}

trait Analysis {
    fn close(
        &mut self,
        counts: &Counts,
        period: &Period,
        settings: &AppSettings,
    ) -> Result<Vec<Alert>>;

    fn rows(&self, most: usize, settings: &AppSettings) -> Vec<Row>;

    /// Records have stopped coming, though the traffic may go on.
    fn rest(&mut self) {}

    /// Whether it has blocks in force, for which it must keep running.
    fn blocks(&self) -> bool {
        false
    }
}

impl App {
    pub fn set_running(&mut self, running: bool) {
        if let Some((_, analysis)) = self.built_in.as_mut().filter(|_| self.running && !running) {
            analysis.rest();
        }
        if running {
            self.unread_banks = 2;
        }
        self.running = running;
    }

    pub fn blocks(&self) -> bool {
        self.built_in.as_ref().is_some_and(|(_, analysis)| analysis.blocks())
    }

    pub fn close(&mut self, period: &Period) -> Result<Findings> {
        let Some((tally, analysis)) = self.built_in.as_mut().filter(|_| self.unread_banks > 0)
        else {
            return Ok(Findings::default());
        };
        self.unread_banks -= 1;
        let counts = tally.drain(period.bank)?;
        let alerts = analysis.close(&counts, period, &self.settings)?.into_iter();
        let is_accounting = self.settings.kind(&self.name) == Some(Kind::Accounting);
        let by = is_accounting.then(|| self.settings.by.clone().unwrap_or_default());
        let export =
            |(collector, by): (_, &Key)| Export { collector, flows: by.flows(&counts, period) };
        Ok(Findings {
            talkers: by.iter().flat_map(|by| by.talkers(&counts, period)).collect(),
            export: self.settings.ipfix.zip(by.as_ref()).map(export),
            alerts: alerts.map(|alert| Alert { app: self.name.clone(), ..alert }).collect(),
            overflow: counts.of(abi::APP_OVERFLOW) + counts.of(abi::APP_REFUSED),
            blocked: counts.of(abi::APP_BLOCKED),
        })
    }

    pub fn rows(&self, most: usize) -> Result<Vec<Row>> {
        let (_, analysis) = self.built_in.as_ref().ok_or_else(|| {
            Error::Refused(format!(
                "`{}` is your own, and only your program knows its maps",
                self.name
            ))
        })?;
        Ok(analysis.rows(most, &self.settings))
    }

    pub fn state(&self) -> AppState {
        let maps = self.maps.ids().filter(|(name, _)| !name.contains('.'));
        AppState {
            name: self.name.clone(),
            kind: self.settings.kind(&self.name).unwrap_or(Kind::Own),
            running: self.running,
            maps: maps.map(|(name, id)| (name.into(), id)).collect(),
        }
    }
}

fn alert(kind: &str, target: ipnet::IpNet, message: String) -> Alert {
    Alert { kind: kind.into(), target: crate::flow::written(target), message, ..Alert::default() }
}
