//! What keeps a custom stage off the NIC.

use shunt_nic::name_in_slot;

use crate::stages::{Custom, MAX_READ_ENTRIES, Placing, Position};

/// What holds on every card.
pub fn check_wishes(stage: &Custom) -> Result<(), String> {
    Err(match (stage.at, stage.place) {
        (Position::Middle, _) => "it runs between the forwarding decision and the firewall",
        (Position::End, _) => "it runs just before transmission",
        (_, Placing::Host) => "the host was asked for",
        _ if stage.resizes_packet => "it adds or removes headers, where a card puts the prefix",
        _ => return Ok(()),
    }
    .into())
}

/// For one that the static checker has accepted.
pub fn check_effects(stage: &Custom, forwards_by_tc: bool) -> Result<(), String> {
    if let Some(map) = stage.large_maps().next() {
        return Err(format!(
            "map {} has more than the {MAX_READ_ENTRIES} entries that shunt copies to a card",
            map.name
        ));
    }
    if let Some(map) = stage.state() {
        return Err(format!("it keeps state in map {map}, which the host could not see on a card"));
    }
    if forwards_by_tc && !stage.is_repeatable {
        return Err("it rewrites packets or draws random numbers, and TC, which gets no prefix, would run it again".into());
    }
    Ok(())
}

/// The checker's `violations` in the words of the stage that is in the slot `index`.
pub fn explain(violations: &[String], index: usize) -> String {
    let entry = format!(" of {}", name_in_slot(index, shunt_nic::STAGE_ENTRY));
    let prefix = format!(" {}", name_in_slot(index, ""));
    let is_of_map = |violation: &&String| violation.starts_with("map ");
    let in_code = violations.iter().find(|violation| !is_of_map(violation));
    let in_code = in_code.map(|violation| match violation.starts_with("needs ") {
        true => format!("with it the NIC's program {violation}"),
        false => format!("it {violation}"),
    });
    let parts =
        Vec::from_iter(in_code.into_iter().chain(violations.iter().find(is_of_map).cloned()));
    parts.join("; ").replace(&entry, "").replace(&prefix, " ")
}
