//! Compiles netfilter's configuration into the image that the filter stage walks.

use bytemuck::Zeroable;
use shunt_helpers::classifier::{Action, Block, Image, Place, Target};

use super::blocklist::{self, LeadingRule};
use super::condition::Known;
use super::lookup::Lookups;
use super::lower::{Lowering, Station, enter};
use super::program::{Label, Outcome, Program, Site};
use super::sequence::Sequence;
use super::{Condition, CounterId, Doubt, Ruleset, Ruling, key};
use crate::graph::Obstacle;
use crate::snapshot::{Course, Firewall, HookPoint, Link};
use crate::{Family, PerFamily, Reason, abi};

/// How many rules to name; the rest are counted.
const NAMED: usize = 10;
const WORDS: usize = shunt_helpers::abi::KEY_WORDS as usize;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Filter {
    /// `None` if no family needs the filter stage, and for one that `obstacles` holds.
    pub headers: PerFamily<Option<abi::filter_header>>,
    /// It follows the headers.
    pub image: Image,
    /// Counter number 1 comes first.
    pub counters: Vec<CounterId>,
    /// These keep all forwarding of their family with Linux.
    pub obstacles: Vec<Obstacle>,
    pub reads_marks: PerFamily<bool>,
    pub sets_marks: PerFamily<bool>,
    pub leading_rules: Vec<LeadingRule>,
    /// What it was compiled from.
    pub source: Firewall,
    labels: Vec<Label>,
}

impl Filter {
    pub fn compile(firewall: &Firewall) -> Self {
        Self::compile_for(firewall, Course::Forwarded, known_bits)
    }

    /// `known_bits` is given a family, a segment and a set of `filter_flag`.
    pub(super) fn compile_for(
        firewall: &Firewall,
        course: Course,
        known_bits: impl Fn(Family, abi::segment, u32) -> Known,
    ) -> Self {
        let mut filter = Self { source: firewall.clone(), ..Default::default() };
        let mut program = Program::default();
        let mut entries = PerFamily::<Vec<Option<u32>>>::default();
        let sequences = Family::ALL.map(|family| Sequence::of(firewall, family, course));
        let idle = course == Course::Forwarded && sequences.iter().flatten().all(Sequence::is_idle);
        for (family, sequence) in Family::ALL.into_iter().zip(sequences) {
            match sequence {
                Err(obstacle) => filter.obstacles.push(obstacle),
                Ok(_) if idle => {}
                Ok(sequence) => {
                    let known = Vec::from_iter(
                        (0..abi::SEGMENT_COUNT)
                            .map(|segment| known_bits(family, segment, sequence.flags)),
                    );
                    filter.leading_rules.extend(blocklist::leading_rules(
                        &firewall.rules,
                        family,
                        &sequence,
                        &known[abi::SEGMENT_BEFORE_TRACKING as usize],
                    ));
                    let first_block = program.blocks.len();
                    entries[family] =
                        lower(&firewall.rules, family, &sequence, &known, &mut program);
                    let read = bits_read(&program.blocks[first_block..]);
                    filter.headers[family] = Some(header(family, &read, sequence.flags));
                    let mut steps =
                        program.blocks[first_block..].iter().flat_map(|block| &block.steps);
                    filter.sets_marks[family] = steps.any(|step| {
                        step.action.assignment.is_some_and(|assigned| assigned.word == key::MARK)
                    });
                    filter.reads_marks[family] = read[usize::from(key::MARK)] != 0;
                }
            }
        }
        let Some(image) = Image::lay_out(&program.blocks, Family::ALL.len() as u32) else {
            let detail = format!(
                "the rules and sets take more than the {} MiB that shunt allows",
                (Image::MAX_CELLS * size_of::<shunt_helpers::abi::cell>()) >> 20,
            );
            let too_large =
                Obstacle::new(Reason::Firewall, detail).remedy("fewer rules, or smaller sets");
            return Self {
                obstacles: vec![too_large],
                source: filter.source,
                ..Default::default()
            };
        };
        for family in Family::ALL {
            let links = filter.headers[family].iter_mut().flat_map(|header| &mut header.segments);
            for (link, block) in links.zip(&entries[family]) {
                *link = block.map_or(0, |block| image.entry(block));
            }
        }
        Self { image, counters: program.counters, labels: program.labels, ..filter }
    }

    pub fn tracks(&self, family: Family) -> bool {
        self.headers[family].is_some_and(|header| u32::from(header.flags) & abi::FILTER_TRACKS != 0)
    }

    /// The places in `leading_rules` of those that a NIC can apply for `link`.
    pub fn blocklist(&self, link: &Link, family: Family) -> Vec<usize> {
        blocklist::on_link(&self.leading_rules, link, family)
    }

    /// The meaning of a label that a walk noted.
    pub fn ruling(&self, label: u32) -> Option<Ruling> {
        Some(self.labels.get(label.checked_sub(1)? as usize)?.ruling(&self.source.rules))
    }

    /// For each way in which a rule sends packets to Linux: their counter, and the label.
    pub fn deferrals(&self) -> impl Iterator<Item = (CounterId, u32)> {
        (1..).zip(&self.labels).filter_map(|(number, label)| match label.outcome {
            Outcome::Linux { counter, .. } => Some((counter, number)),
            _ => None,
        })
    }

    /// The rules that keep some packets with Linux.
    pub fn partial_obstacles(&self) -> Vec<Obstacle> {
        let is_listed =
            |label: &&Label| matches!(label.outcome, Outcome::Linux { listed: true, .. });
        let mut listed = self.labels.iter().filter(is_listed);
        let describe = |label: &Label| {
            Obstacle::new(Reason::Firewall, label.ruling(&self.source.rules).to_string())
        };
        let mut found: Vec<_> = listed.by_ref().take(NAMED).map(describe).collect();
        if let more @ 1.. = listed.count() {
            found.push(Obstacle::new(Reason::Firewall, format!("{more} more rules like these")));
        }
        found
    }
}

/// Returns the first block of each segment that has chains.
fn lower(
    rules: &Ruleset,
    family: Family,
    sequence: &Sequence,
    known: &[Known],
    program: &mut Program,
) -> Vec<Option<u32>> {
    let mut lookups = Lookups::new(rules, family);
    let mut entries = Vec::new();
    for (segment, chains) in sequence.segments.iter().enumerate() {
        let blocks: Vec<u32> =
            chains.iter().map(|_| program.add_block(Action::default())).collect();
        for (index, &(point, site)) in chains.iter().enumerate() {
            let onward = blocks
                .get(index + 1)
                .map_or(Target::Stop(abi::SEGMENT_ACCEPTS), |&next| Target::At(Place::start(next)));
            let station = Station {
                table: &rules.tables[site.table],
                site,
                point,
                known: &known[segment],
                before_tracking: segment == abi::SEGMENT_BEFORE_TRACKING as usize,
                onward,
            };
            let entry = match point {
                HookPoint::Ingress => gate(&station, family, blocks[index], program),
                _ if station.table.chains[site.chain].point().is_none() => {
                    only_for(key::TRACKED.into(), &station, blocks[index], program)
                }
                _ => blocks[index],
            };
            Lowering::run(station, entry, program, &mut lookups);
        }
        entries.push(blocks.first().copied());
    }
    entries
}

/// Makes `block` let only an ingress chain's own devices through, to the block that it returns.
fn gate(station: &Station<'_>, family: Family, block: u32, program: &mut Program) -> u32 {
    let Site { chain, .. } = station.site;
    let own = station.table.chains[chain].on_its_devices();
    // nft_set_pktinfo_ipv6_ingress() drops a packet whose headers it cannot follow.
    if family == Family::Ipv6 {
        let id = super::digest((station.table.handle, station.table.chains[chain].handle));
        let action = program.defer(station.site, id, Doubt::Extended.describe(), false);
        program.add_step(block, own.and(&Doubt::Extended.condition(station.point)), action);
    }
    only_for(own, station, block, program)
}

/// The same for any condition, such as that of a NAT chain.
fn only_for(own: Condition, station: &Station<'_>, block: u32, program: &mut Program) -> u32 {
    let entry = program.add_block(Action::default());
    program.add_step(block, own, enter(entry));
    program.blocks[block as usize].otherwise = Action::go(station.onward);
    entry
}

pub(super) fn usual_state(segment: abi::segment, flags: u32, if_tracked: u32) -> u32 {
    let is_tracked = segment > abi::SEGMENT_BEFORE_TRACKING && flags & abi::FILTER_TRACKS != 0;
    if is_tracked { if_tracked } else { abi::CT_STATE_INVALID }
}

fn known_bits(family: Family, segment: abi::segment, flags: u32) -> Known {
    let mut known: Known = [(0, 0); WORDS];
    known[usize::from(key::FAMILY)] = (!0, key::family_word(family));
    let absent = if family == Family::Ipv4 { abi::TRAIT_EXTENDED } else { 0 };
    known[usize::from(key::TRAITS)].0 = absent | abi::TRAIT_DELIVERED | abi::TRAIT_ELSEWHERE;
    let usual = usual_state(segment, flags, abi::CT_STATE_ESTABLISHED);
    known[usize::from(key::CT_STATE)].0 = !(usual | abi::CT_STATE_UNTRACKED);
    if segment < abi::SEGMENT_BEFORE_SNAT {
        known[usize::from(key::OUT)..usize::from(key::CT_STATE)].fill((!0, 0));
    }
    known
}

fn bits_read(blocks: &[Block]) -> [u32; WORDS] {
    let mut read = [0; WORDS];
    for step in blocks.iter().flat_map(|block| &block.steps) {
        for test in step.alternatives.iter().flatten() {
            read[usize::from(test.word)] |= test.mask;
        }
        if let Some(assignment) = step.action.assignment {
            read[usize::from(assignment.source)] |= assignment.take;
        }
    }
    read
}

/// Says which bits of a packet the decision cache must tell apart, beyond those of its flow.
fn header(family: Family, read: &[u32; WORDS], flags: u32) -> abi::filter_header {
    let mut read = *read;
    let (hop_word, hop_shift) = key::hop_limit(family);
    // Taking a hop can change any of its bits.
    if read[usize::from(hop_word)] & 0xff << hop_shift != 0 {
        read[usize::from(hop_word)] |= 0xff << hop_shift;
    }
    if read[usize::from(key::LENGTH)] != 0 {
        let (word, bits) = if family == Family::Ipv4 { (0, 0xffff) } else { (1, 0xffff_0000) };
        read[usize::from(key::NETWORK + word)] |= bits;
    }
    if family == Family::Ipv6 {
        // That word is part of the source address.
        read[usize::from(key::NETWORK + 2)] = 0;
    }
    let traits = read[usize::from(key::TRAITS)];
    read[usize::from(key::TRANSPORT + 1)] |= traits;
    let in_the_order_of_details = [
        key::NETWORK,
        key::NETWORK + 1,
        key::NETWORK + 2,
        key::TRANSPORT,
        key::TRANSPORT + 1,
        key::TCP_FLAGS,
        key::SOURCE_MAC,
        key::SOURCE_MAC + 1,
    ];
    let details = in_the_order_of_details.map(|word| read[usize::from(word)].to_be());
    abi::filter_header {
        details,
        flags: (flags | if details == [0; 8] { 0 } else { abi::FILTER_DETAILS }) as u16,
        traits: traits as u16,
        ..Zeroable::zeroed()
    }
}
