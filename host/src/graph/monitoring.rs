//! What the monitor's settings ask of the pipeline.

use shunt_monitor::Settings;
use shunt_nic::{Tables, TelemetryFilter};

use crate::placement::{Hook, Stage};

/// The default is the counters and the sketch, on the ports that are accelerated.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Monitoring {
    pub is_off: bool,
    /// Ports get a program even where nothing can be accelerated.
    pub everywhere: bool,
    pub mirrors: Vec<String>,
    pub telemetry: Option<TelemetryFilter>,
    pub nic_tables: Tables,
    /// Tells one set of applications from the next; 0 without any.
    pub linkage: u32,
}

impl Monitoring {
    /// `linkage` is not 0.
    pub fn of(settings: &Settings, linkage: u32) -> Self {
        if !settings.enabled {
            return Self { is_off: true, ..Self::default() };
        }
        Self {
            is_off: false,
            everywhere: true,
            mirrors: settings.mirror.clone(),
            telemetry: settings.telemetry.filter(),
            nic_tables: settings.nic_tables(),
            linkage: if settings.policies.is_empty() { 0 } else { linkage },
        }
    }

    /// The stages that see every frame, and where among them the blocklist comes.
    pub(super) fn stages(&self, hook: Hook, has_blocklist: bool) -> Vec<Stage> {
        let stages = [
            (Stage::Parse, true),
            (Stage::Telemetry, self.telemetry.is_some()),
            (Stage::Hash, true),
            (Stage::Count, !self.is_off),
            // TC gets no prefix, so dispatch searches all tables there.
            (Stage::Select, hook == Hook::Xdp && self.nic_tables != Tables::default()),
            (Stage::Blocklist, has_blocklist),
            (Stage::Sketch, !self.is_off),
            (Stage::Dispatch, self.linkage != 0),
        ];
        stages.into_iter().filter_map(|(stage, is_wanted)| is_wanted.then_some(stage)).collect()
    }
}
