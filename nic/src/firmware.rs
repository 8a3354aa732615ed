//! The object for the card, and its specialisation.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};
use shunt_loader::{Knobs, Loaded, Result};

use crate::{Chain, Profile, Report, abi, card, check};

/// The entry point in [`OBJECT`], and its name in the kernel.
pub const PROGRAM_NAME: &str = "shunt_nic";

/// The BPF object that a card gets. Emulation links this same object into the host program.
pub const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/firmware.bpf.o"));

/// Random for each deployment, and unknown to senders.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Secrets {
    pub tag: u32,
    pub hash_key: [u32; abi::HASH_KEY_WORDS as usize],
}

impl Secrets {
    /// With a hash key that is the same each time, for results that must be.
    pub fn fixed(tag: u32) -> Self {
        let mix = |word: u32| (word ^ word >> 15).wrapping_mul(0x85eb_ca6b);
        Self {
            tag,
            hash_key: std::array::from_fn(|i| mix(0x9e37_79b9u32.wrapping_mul(i as u32 + 1))),
        }
    }
}

/// Which UDP datagrams are a switch's telemetry.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TelemetryFilter {
    /// `PREFIX_IPV4`, `PREFIX_IPV6` or both. The default, with neither, matches nothing.
    pub versions: u32,
    /// Source, destination and ports, as on the wire.
    pub values: [u32; abi::TELEMETRY_WORDS as usize],
    pub masks: [u32; abi::TELEMETRY_WORDS as usize],
}

impl TelemetryFilter {
    pub fn add_to(&self, knobs: Knobs) -> Knobs {
        let values = (abi::KNOB_TELEMETRY_VALUE..).zip(self.values);
        values
            .chain((abi::KNOB_TELEMETRY_MASK..).zip(self.masks))
            .chain([(abi::KNOB_TELEMETRY_VERSIONS, self.versions)])
            .fold(knobs, |all, (id, value)| all.with(id, value))
    }
}

/// The addresses for which a server wants all but TCP and ICMP dropped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shield(Option<Ipv4Addr>, Option<Ipv6Addr>);

impl Shield {
    /// For the first of each version.
    pub fn of(addresses: &[IpAddr]) -> Self {
        addresses.iter().rfold(Self::default(), |Self(four, six), address| match *address {
            IpAddr::V4(address) => Self(Some(address), six),
            IpAddr::V6(address) => Self(four, Some(address)),
        })
    }

    fn versions(self) -> u32 {
        self.0.map_or(0, |_| abi::PREFIX_IPV4) | self.1.map_or(0, |_| abi::PREFIX_IPV6)
    }

    fn add_to(self, knobs: Knobs) -> Knobs {
        let four = u32::from_ne_bytes(self.0.map_or([0; _], |address| address.octets()));
        let six: [u32; 4] = bytemuck::cast(self.1.map_or([0; 16], |address| address.octets()));
        let knobs =
            knobs.with(abi::KNOB_NIC_SHIELD, self.versions()).with(abi::KNOB_SHIELD_IPV4, four);
        (abi::KNOB_SHIELD_IPV6..).zip(six).fold(knobs, |all, (id, word)| all.with(id, word))
    }
}

/// The numbers of the exact-match tables that a NIC searches, and 0 for each that it lacks.
pub type Tables = [u8; abi::NIC_TABLES as usize];

/// The stages that run after parsing, which every NIC program does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Firmware {
    pub hash: bool,
    pub count: bool,
    pub blocklist: bool,
    /// The middlebox's exact rules; never with the blocklist or with tables.
    pub rules: bool,
    /// Never with either of those, or with the monitor's stages.
    pub shield: Shield,
    /// The hash chooses among this many receive queues; 0 leaves the choice to the card.
    pub queues: u32,
    pub telemetry: Option<TelemetryFilter>,
    pub tables: Tables,
    /// Never with the blocklist, the rules, the shield or the monitor's stages.
    pub custom: Chain,
}

impl fmt::Display for Firmware {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stages = [
            (true, "parse"),
            (self.telemetry.is_some(), "telemetry"),
            (self.hash, "hash"),
            (self.queues > 0, "queue"),
            (self.count, "count"),
            (self.searched() != 0, "select"),
            (self.shield.versions() != 0, "shield"),
            (self.blocklist, "blocklist"),
            (self.rules, "exact-rules"),
            (!self.custom.is_empty(), "custom"),
            (true, "prefix"),
        ];
        let names: Vec<_> = stages.iter().filter(|stage| stage.0).map(|stage| stage.1).collect();
        out.write_str(&names.join(", "))
    }
}

impl Firmware {
    /// Every combination of stages, each at its longest. The number of queues changes only a
    /// constant.
    pub fn variants() -> impl Iterator<Item = Self> {
        // Constants with no short encoding.
        let (values, masks) = ([0x1e37_79b9; _], [0x9e37_79b9; _]);
        let filter =
            TelemetryFilter { versions: abi::PREFIX_IPV4 | abi::PREFIX_IPV6, values, masks };
        let shield = Shield(Some([0x9e; 4].into()), Some([0x9e; 16].into()));
        let hashes = [(false, 0), (true, 0), (true, 63)].into_iter();
        hashes.flat_map(move |(hash, queues)| {
            (0..20).chain([32, 33]).map(move |stages| Self {
                hash,
                queues,
                count: stages & 1 != 0,
                blocklist: stages & 8 != 0,
                rules: stages & 16 != 0,
                shield: if stages & 32 != 0 { shield } else { Shield::default() },
                telemetry: (stages & 2 != 0).then_some(filter),
                tables: if stages & 4 != 0 { [31, 27, 23, 15] } else { [0; _] },
                custom: Chain::default(),
            })
        })
    }

    /// Whether it has a stage that only the monitor's settings bring.
    pub fn monitors(self) -> bool {
        self.telemetry.is_some() || self.searched() != 0
    }

    /// A bit for each of the tables.
    fn searched(self) -> u32 {
        self.tables.iter().fold(0, |bits, &table| bits | 1 << table) & !1
    }

    pub fn check(self, profile: &Profile) -> Result<Report> {
        self.check_in(OBJECT, profile)
    }

    /// `object` is [`OBJECT`], with the custom stages linked in.
    pub fn check_in(self, object: &[u8], profile: &Profile) -> Result<Report> {
        check(&self.knobs(&Secrets::zeroed()).apply(object)?, PROGRAM_NAME, profile)
    }

    /// See [`card::load`].
    pub fn load(
        self,
        object: &[u8],
        secrets: &Secrets,
        profile: &Profile,
        ifindex: u32,
    ) -> std::result::Result<Loaded<1>, String> {
        let maps = self.check_in(object, profile).map_err(|error| error.to_string())?.maps;
        card::load(object, &self.knobs(secrets), PROGRAM_NAME, &maps, ifindex)
    }

    pub fn knobs(self, secrets: &Secrets) -> Knobs {
        let knobs = (self
            .telemetry
            .unwrap_or_default()
            .add_to(self.shield.add_to(self.custom.add_to(Knobs::default()))))
        .with(abi::KNOB_NIC_STAGES, self.custom.slots().count() as u32)
        .with(abi::KNOB_NIC_LATE, self.shield.versions() != 0 || !self.custom.is_empty())
        .with(abi::KNOB_NIC_TELEMETRY, self.telemetry.is_some())
        .with(abi::KNOB_NIC_SEARCHED, self.searched())
        .with(abi::KNOB_NIC_TABLES, u32::from_le_bytes(self.tables))
        .with(abi::KNOB_PREFIX_TAG, secrets.tag)
        .with(abi::KNOB_NIC_HASH, self.hash)
        .with(abi::KNOB_NIC_QUEUES, self.queues)
        .with(abi::KNOB_NIC_BLOCKLIST, self.blocklist)
        .with(abi::KNOB_NIC_RULES, self.rules)
        .with(abi::KNOB_NIC_COUNT, self.count);
        (abi::KNOB_HASH_KEY..).zip(secrets.hash_key).fold(knobs, |all, (id, key)| all.with(id, key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AGILIO_CX, Capability, Limits};

    fn full() -> Firmware {
        Firmware { hash: true, count: true, queues: 4, ..Default::default() }
    }

    #[test]
    fn every_variant_fits_the_agilio_and_makes_only_the_maps_that_it_uses() {
        for firmware in Firmware::variants() {
            let report = firmware.check(&AGILIO_CX).unwrap();
            assert_eq!(report.violations, [""; 0], "{firmware}");
            assert_eq!(
                report.maps.len(),
                usize::from(firmware.count)
                    + usize::from(firmware.searched() != 0)
                    + 2 * usize::from(firmware.blocklist || firmware.rules),
                "{firmware}"
            );
        }
    }

    #[test]
    fn stages_that_are_off_are_neither_counted_nor_judged() {
        let poor = Profile { offers: &[Capability::AdjustHead], ..AGILIO_CX };
        let (bare, full) =
            (Firmware::default().check(&poor).unwrap(), full().check(&poor).unwrap());
        assert!(bare.violations.is_empty() && bare.instructions < full.instructions);
        assert_eq!(full.violations.len(), 3, "{:?}", full.violations);
    }

    #[test]
    fn a_smaller_budget_is_a_violation() {
        let small =
            Profile { limits: Limits { instructions: 100, ..AGILIO_CX.limits }, ..AGILIO_CX };
        assert!(
            full().check(&small).unwrap().violations[0].ends_with("by estimate; the card has 100")
        );
    }
}
