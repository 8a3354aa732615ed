//! The capability manager: puts each stage on the NIC where it can, and says why not otherwise.

use serde::{Deserialize, Serialize};
use shunt_nic::Profile;

use super::Stage;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    Nic,
    Host,
    Linux,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlacedStage {
    pub stage: Stage,
    pub place: Place,
    pub reason: String,
}

/// Places `stages` on `nic` and the host, or, with the reason that there is no NIC, on the host.
/// The result is in the order in which they run.
pub fn place(stages: &[Stage], nic: Result<&Profile, &str>) -> Vec<PlacedStage> {
    let mut on_nic: Vec<PlacedStage> = Vec::new();
    let mut on_host: Vec<PlacedStage> = Vec::new();
    for &stage in stages {
        let fit = nic.map_err(str::to_owned).and_then(|nic| {
            check_offer(stage, nic)?;
            // Nothing on the NIC is of use unless its results can cross.
            check_offer(Stage::Prefix, nic)?;
            check_order(stage, &on_host)?;
            Ok(format!("{} offers all that it needs", nic.name))
        });
        match fit {
            Ok(reason) => on_nic.push(PlacedStage { stage, place: Place::Nic, reason }),
            Err(reason) => on_host.push(PlacedStage { stage, place: Place::Host, reason }),
        }
    }
    if !on_nic.is_empty() {
        let size = size_of::<shunt_nic::abi::prefix>();
        let reason = format!("carries the results to the host in {size} bytes before the frame");
        on_nic.push(PlacedStage { stage: Stage::Prefix, place: Place::Nic, reason });
    }
    [on_nic, on_host].concat()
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
    let must_precede = |earlier: &Stage| {
        needs.inputs.contains(earlier) || needs.alters_packet || earlier.needs().alters_packet
    };
    match on_host.iter().map(|placed| placed.stage).find(must_precede) {
        Some(earlier) => Err(format!("must follow {}, which is on the host", earlier.name())),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use shunt_nic::{AGILIO_CX, Capability};

    use super::Stage::*;
    use super::*;

    const ROUTER: [Stage; 5] = [Parse, Hash, Count, Sketch, RouteIpv4];

    fn on_nic(stages: &[Stage], nic: &Profile) -> Vec<Stage> {
        let placed = place(stages, Ok(nic)).into_iter();
        placed.filter(|placed| placed.place == Place::Nic).map(|placed| placed.stage).collect()
    }

    #[test]
    fn the_agilio_takes_the_stateless_stages() {
        assert_eq!(on_nic(&ROUTER, &AGILIO_CX), [Parse, Hash, Count, Prefix]);
        let sketch = &place(&ROUTER, Ok(&AGILIO_CX))[4];
        assert_eq!(sketch.reason, "needs stores to a map, which agilio-cx lacks");
    }

    #[test]
    fn a_poorer_card_takes_less() {
        let card = |offers| Profile { offers, ..AGILIO_CX };
        assert_eq!(on_nic(&ROUTER, &card(&[Capability::AdjustHead])), [Parse, Hash, Prefix]);
        assert_eq!(on_nic(&ROUTER, &card(&[Capability::MapLookup, Capability::AtomicAdd])), []);
    }

    #[test]
    fn a_stage_stays_behind_its_input() {
        assert_eq!(on_nic(&ROUTER, &Profile { packet_depth: 64, ..AGILIO_CX }), []);
    }

    #[test]
    fn no_stage_overtakes_one_that_alters_the_packet() {
        assert_eq!(on_nic(&[Parse, RouteIpv4, Count], &AGILIO_CX), [Parse, Prefix]);
    }
}
