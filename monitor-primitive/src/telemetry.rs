//! Which datagrams carry telemetry records.

use serde::{Deserialize, Serialize};
use shunt_nic::TelemetryFilter;
use shunt_nic::abi::{PREFIX_IPV4, PREFIX_IPV6};

use crate::abi::flow_key;
use crate::flow::UDP;
use crate::policy::{Entry, Selection};

const TELEMETRY_PORT: u16 = 42742;

/// The datagrams that are telemetry: none, those for the default port, or a selection.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "WrittenTelemetry", into = "WrittenTelemetry")]
pub struct Telemetry(Option<Selection>);

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected true, false, or a selection such as \"to 192.0.2.1\"")]
enum WrittenTelemetry {
    Switch(bool),
    Filter(String),
}

impl std::str::FromStr for Telemetry {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let selection: Selection = text.parse()?;
        match selection.entries[..] {
            [Entry { value: flow_key { protocol: 0 | UDP, .. }, .. }] => Ok(Self(Some(selection))),
            _ => Err("telemetry is UDP in one direction: use from, to, sport and dport".into()),
        }
    }
}

impl TryFrom<WrittenTelemetry> for Telemetry {
    type Error = String;

    fn try_from(written: WrittenTelemetry) -> Result<Self, String> {
        match written {
            WrittenTelemetry::Switch(false) => Ok(Self(None)),
            WrittenTelemetry::Switch(true) => "udp".parse(),
            WrittenTelemetry::Filter(text) => text.parse(),
        }
    }
}

impl From<Telemetry> for WrittenTelemetry {
    fn from(telemetry: Telemetry) -> Self {
        telemetry.0.map_or(Self::Switch(false), |selection| Self::Filter(selection.into()))
    }
}

impl Telemetry {
    pub fn filter(&self) -> Option<TelemetryFilter> {
        let Entry { mut mask, mut value } = *self.0.as_ref()?.entries.first()?;
        if mask.destination_port == 0 {
            (mask.destination_port, value.destination_port) = (!0, TELEMETRY_PORT.to_be());
        }
        let versions = match value.version {
            4 => PREFIX_IPV4,
            6 => PREFIX_IPV6,
            _ => PREFIX_IPV4 | PREFIX_IPV6,
        };
        // The key starts with the addresses and the ports.
        let words = |key: flow_key| std::array::from_fn(|i| bytemuck::cast::<_, [u32; 10]>(key)[i]);
        Some(TelemetryFilter { versions, values: words(value), masks: words(mask) })
    }
}
