//! The capability manager: puts each stage on the NIC where it can, and says why not otherwise.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};
use shunt_nic::{Firmware, Profile, Shield};

use super::{Stage, custom};
use crate::graph::Monitoring;
use crate::stages::{Custom, XDP_CONTEXT};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    Nic,
    Host,
    Linux,
}

impl Place {
    pub fn title(self) -> &'static str {
        match self {
            Self::Nic => "NIC",
            Self::Host => "host",
            Self::Linux => "Linux",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlacedStage {
    pub stage: Stage,
    /// Of a custom stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub place: Place,
    pub reason: String,
    /// On the NIC: about how many of the card's instructions it takes.
    pub instructions: Option<u32>,
}

impl PlacedStage {
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(self.stage.name())
    }
}

/// A card that may take stages.
#[derive(Clone, Copy)]
pub struct Nic<'a> {
    pub profile: &'static Profile,
    /// 0 unless the hash is to choose among them.
    pub queues: u32,
    /// The operator lets it drop packets.
    pub may_drop: bool,
    /// What its driver has refused, and why.
    pub refused: &'a [(Stage, String)],
    pub monitoring: &'a Monitoring,
    pub shield: Shield,
    pub forwards_by_tc: bool,
}

impl Nic<'_> {
    /// The program for `stages`, which are on this card.
    pub fn firmware(&self, stages: &[Stage], custom: &[Arc<Custom>]) -> Firmware {
        let hash = stages.contains(&Stage::Hash);
        Firmware {
            hash,
            count: stages.contains(&Stage::Count),
            blocklist: stages.contains(&Stage::Blocklist),
            rules: stages.contains(&Stage::ExactRules),
            shield: if stages.contains(&Stage::Shield) { self.shield } else { Shield::default() },
            queues: if hash { self.queues } else { 0 },
            telemetry: self.monitoring.telemetry.filter(|_| stages.contains(&Stage::Telemetry)),
            tables: if stages.contains(&Stage::Select) {
                self.monitoring.nic_tables
            } else {
                [0; _]
            },
            custom: stages.iter().filter_map(|&stage| Some(stage.among(custom)?.slot)).collect(),
        }
    }

    /// The size of the program for `stages`, if the static checker lets the card take it.
    fn size(&self, stages: &[Stage], custom: &[Arc<Custom>]) -> Result<u32, String> {
        type Verdicts = BTreeMap<(usize, Firmware), Result<u32, String>>;
        // Each port would ask the same at each change.
        static VERDICTS: Mutex<Verdicts> = Mutex::new(BTreeMap::new());
        let firmware = self.firmware(stages, custom);
        let check = || {
            let objects = stages.iter().filter_map(|&stage| Some(&stage.among(custom)?.object[..]));
            let report = match firmware.custom.is_empty() {
                true => firmware.check(self.profile),
                false => shunt_nic::link_stages(&[shunt_nic::OBJECT, XDP_CONTEXT], objects)
                    .and_then(|object| firmware.check_in(&object, self.profile)),
            };
            let report = report.map_err(|error| error.to_string())?;
            match (report.violations.first(), firmware.custom.slots().count()) {
                (None, _) => Ok(report.instructions),
                (Some(first), 0) => Err(format!("the NIC's program {first}")),
                (_, count) => Err(custom::explain(&report.violations, count - 1)),
            }
        };
        let mut verdicts = VERDICTS.lock().unwrap_or_else(PoisonError::into_inner);
        verdicts
            .entry((std::ptr::from_ref(self.profile).addr(), firmware))
            .or_insert_with(check)
            .clone()
    }
}

/// Places `stages` on `nic` and the host, or, with the reason that there is no NIC, on the host.
/// The result is in the order in which they run.
pub fn place(
    stages: &[Stage],
    custom: &[Arc<Custom>],
    nic: Result<Nic<'_>, &str>,
) -> Vec<PlacedStage> {
    let mut on_nic: Vec<PlacedStage> = Vec::new();
    let mut on_host: Vec<PlacedStage> = Vec::new();
    for &stage in stages {
        let own = stage.among(custom);
        let name = own.map(|own| own.name.clone());
        let tried = own
            .map_or(Ok(()), custom::check_wishes)
            .and_then(|()| try_nic(stage, custom, nic?, &on_nic, &on_host));
        match tried {
            Ok(placed) => on_nic.push(PlacedStage { name, ..placed }),
            Err(reason) => on_host.push(PlacedStage {
                stage,
                name,
                place: Place::Host,
                reason,
                instructions: None,
            }),
        }
    }
    // The card's own RSS would read the prefix for headers, and spray each flow over the queues.
    let chooses_queue = nic.is_ok_and(|nic| nic.queues > 0);
    if let Some(hash) =
        on_host.iter().find(|placed| placed.stage == Stage::Hash).filter(|_| chooses_queue)
    {
        return place(
            stages,
            custom,
            Err(&format!("a prefix needs the hash to choose the queue, but {}", hash.reason)),
        );
    }
    if !on_nic.is_empty() {
        let size = size_of::<shunt_nic::abi::whole_prefix>();
        let reason = format!("carries the results to the host in {size} bytes before the frame");
        // Its instructions are among those of the first stage, which never runs without it.
        on_nic.push(PlacedStage {
            stage: Stage::Prefix,
            name: None,
            place: Place::Nic,
            reason,
            instructions: None,
        });
    }
    [on_nic, on_host].concat()
}

fn try_nic(
    stage: Stage,
    custom: &[Arc<Custom>],
    nic: Nic<'_>,
    on_nic: &[PlacedStage],
    on_host: &[PlacedStage],
) -> Result<PlacedStage, String> {
    check_offer(stage, nic.profile)?;
    // Nothing on the NIC is of use unless its results can cross.
    check_offer(Stage::Prefix, nic.profile)?;
    if let Some((_, why)) = nic.refused.iter().find(|(refused, _)| *refused == stage) {
        return Err(format!("the card refused it: {why}"));
    }
    if matches!(stage, Stage::Blocklist | Stage::Shield) && !nic.may_drop {
        return Err("the card sees neither the generation guard nor the lease, so an entry would \
                    linger there until the daemon removes it; --offload-drops accepts that"
            .into());
    }
    check_order(stage, on_host)?;
    let stages: Vec<Stage> = on_nic.iter().map(|placed| placed.stage).chain([stage]).collect();
    let used: u32 = on_nic.iter().filter_map(|placed| placed.instructions).sum();
    let instructions = Some(nic.size(&stages, custom)?.saturating_sub(used));
    stage.among(custom).map_or(Ok(()), |own| custom::check_effects(own, nic.forwards_by_tc))?;
    let reason = format!("{} offers all that it needs", nic.profile.name);
    Ok(PlacedStage { stage, name: None, place: Place::Nic, reason, instructions })
}

fn check_offer(stage: Stage, nic: &Profile) -> Result<(), String> {
    let needs = stage.needs();
    if let Some(missing) = needs.capabilities.iter().find(|needed| !nic.offers.contains(needed)) {
        return Err(format!("needs {}, which {} lacks", missing.describe(), nic.name));
    }
    if needs.packet_depth > nic.packet_depth {
        return Err(format!("reads deeper than the {} bytes of {}", nic.packet_depth, nic.name));
    }
    Ok(())
}

/// The NIC comes first, so a stage there overtakes every earlier one on the host.
fn check_order(stage: Stage, on_host: &[PlacedStage]) -> Result<(), String> {
    let needs = stage.needs();
    let must_precede = |PlacedStage { stage: earlier, .. }: &&PlacedStage| {
        needs.inputs.contains(earlier) || needs.alters_packet || earlier.needs().alters_packet
    };
    match on_host.iter().find(must_precede) {
        Some(earlier) => Err(format!("must follow {}, which is on the host", earlier.label())),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use shunt_nic::{AGILIO_CX, Capability};

    use super::Stage::*;
    use super::{Shield, *};

    const ROUTER: [Stage; 5] = [Parse, Hash, Count, Sketch, RouteIpv4];

    fn placed(stages: &[Stage], profile: Profile, refused: &[(Stage, String)]) -> Vec<PlacedStage> {
        place(
            stages,
            &[],
            Ok(Nic {
                profile: Box::leak(Box::new(profile)),
                queues: 0,
                may_drop: true,
                refused,
                monitoring: &Monitoring::default(),
                shield: Shield::default(),
                forwards_by_tc: false,
            }),
        )
    }

    fn on_nic(stages: &[Stage], profile: Profile) -> Vec<Stage> {
        let placed = placed(stages, profile, &[]).into_iter();
        placed.filter(|placed| placed.place == Place::Nic).map(|placed| placed.stage).collect()
    }

    #[test]
    fn the_checker_keeps_off_the_card_what_its_needs_alone_would_allow() {
        let without_count = Firmware { hash: true, ..Default::default() };
        let instructions = without_count.check(&AGILIO_CX).unwrap().instructions;
        let limits = shunt_nic::Limits { instructions, ..AGILIO_CX.limits };
        assert_eq!(on_nic(&ROUTER, Profile { limits, ..AGILIO_CX }), [Parse, Hash, Prefix]);
    }

    #[test]
    fn a_real_card_makes_no_prefix_without_the_hash() {
        let refused = [(Hash, "too long".into())];
        let placed = place(
            &ROUTER,
            &[],
            Ok(Nic {
                profile: &AGILIO_CX,
                queues: 4,
                may_drop: true,
                refused: &refused,
                monitoring: &Monitoring::default(),
                shield: Shield::default(),
                forwards_by_tc: false,
            }),
        );
        assert!(placed.iter().all(|placed| placed.place == Place::Host));
    }

    #[test]
    fn a_refused_stage_moves_to_the_host_with_the_reason() {
        let count = &placed(&ROUTER, AGILIO_CX, &[(Count, "no maps".into())])[3];
        assert_eq!((count.stage, count.place), (Count, Place::Host));
        assert_eq!(count.reason, "the card refused it: no maps");
    }

    #[test]
    fn the_agilio_takes_the_stateless_stages() {
        assert_eq!(on_nic(&ROUTER, AGILIO_CX), [Parse, Hash, Count, Prefix]);
        let sketch = &placed(&ROUTER, AGILIO_CX, &[])[4];
        assert_eq!(sketch.reason, "needs stores to a map, which agilio-cx lacks");
    }

    #[test]
    fn a_poorer_card_takes_less() {
        let card = |offers| Profile { offers, ..AGILIO_CX };
        assert_eq!(on_nic(&ROUTER, card(&[Capability::AdjustHead])), [Parse, Hash, Prefix]);
        assert_eq!(on_nic(&ROUTER, card(&[Capability::MapLookup, Capability::AtomicAdd])), []);
    }

    #[test]
    fn a_stage_stays_behind_its_input() {
        assert_eq!(on_nic(&ROUTER, Profile { packet_depth: 64, ..AGILIO_CX }), []);
    }

    #[test]
    fn no_stage_overtakes_one_that_alters_the_packet() {
        assert_eq!(on_nic(&[Parse, RouteIpv4, Count], AGILIO_CX), [Parse, Prefix]);
    }
}
