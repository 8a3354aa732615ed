//! Turns a rule into the entries that the tables hold for it.

mod edits;
mod matches;
mod words;

use std::collections::BTreeMap;

use bytemuck::Zeroable;

use self::edits::Edits;
use self::matches::{Conditions, OptionTest};
use self::words::Test;
pub use self::words::{Bits, Span};
use crate::abi;
use crate::language::{Kind, Layer, Match, Rule, Subject, Target, Value, Version};

/// The ifindex of each name. A rule on a name that is missing matches nothing.
pub type Interfaces = BTreeMap<String, u32>;

pub struct Entry {
    pub version: Version,
    /// An `enum box_list`.
    pub list: u32,
    /// The bits that it fixes, by rising word; and the best of its ranges.
    pub key: Vec<Bits>,
    pub span: Option<Span>,
    /// A `box_rule` with all that follows it, and with no rank, serial or slot yet.
    pub record: Vec<u64>,
    pub is_doubt: bool,
    /// Of the option by which it is found.
    pub option_kind: Option<u8>,
    /// What it adds to its version's `enum box_need`.
    pub needs: u32,
}

impl Entry {
    const HEADER_WORDS: usize = size_of::<abi::box_rule>() / 8;

    pub fn header(&self) -> &abi::box_rule {
        &bytemuck::cast_slice(&self.record[..Self::HEADER_WORDS])[0]
    }

    pub fn word_checks(&self) -> &[abi::box_check] {
        let words = usize::from(self.header().word_checks) * size_of::<abi::box_check>() / 8;
        bytemuck::cast_slice(&self.record[Self::HEADER_WORDS..][..words])
    }

    pub fn set_slot(&mut self, slot: u32) {
        bytemuck::cast_slice_mut::<_, abi::box_rule>(&mut self.record[..Self::HEADER_WORDS])[0]
            .brief |= slot;
    }
}

/// How much of a packet must be there for the rule to be decided and applied.
#[derive(Default)]
struct Depths {
    transport: u32,
    ip_payload: u32,
}

impl Depths {
    fn of(rule: &Rule) -> Self {
        let tested =
            rule.matches.iter().map(|test| (test.subject, test.test.as_ref().map(|test| &test.1)));
        let written = rule.targets.iter().filter_map(|target| {
            Some((
                target.subject()?,
                if let Target::Modify(_, value) = target { Some(value) } else { None },
            ))
        });
        let mut depths = Self::default();
        if rule.is_stateful || rule.scope.transport.is_some() {
            depths.transport = abi::DEPTH_HEADER;
        }
        for (subject, value) in tested.chain(written) {
            let bytes = if let Some(Value::Bytes(bytes)) = value { bytes.len() as u32 } else { 1 };
            match subject.kind() {
                Some(Kind::Payload) if subject.layer().is_transport() => {
                    depths.transport = depths.transport.max(abi::DEPTH_OPTIONS + bytes);
                }
                Some(Kind::Payload) => depths.ip_payload = depths.ip_payload.max(bytes),
                None => depths.transport = depths.transport.max(abi::DEPTH_OPTIONS),
                _ => {}
            }
        }
        depths
    }
}

/// The first for each version is the rule proper. The error is the reason that there are none.
pub fn entries(rule: &Rule, interfaces: &Interfaces) -> Result<Vec<Entry>, String> {
    let (edits, depths) = (Edits::of(rule), Depths::of(rule));
    let is_option = |test: &&Match| !matches!(test.subject, Subject::Field(_));
    let judges_options = edits.verdict != 0 && rule.matches.iter().any(|test| is_option(&test));
    let (is, may_be) = match rule.scope.transport {
        Some(Layer::Tcp) => (abi::FACT_TCP, abi::FACT_MAYBE_TCP),
        Some(Layer::Udp) => (abi::FACT_UDP, abi::FACT_MAYBE_UDP),
        Some(_) => (abi::FACT_ICMP, abi::FACT_MAYBE_ICMP),
        None => (0, 0),
    };
    let facts = is
        | when(rule.scope.needs_ip, abi::FACT_IP)
        | when(rule.is_stateful, abi::FACT_FLOW)
        | when(depths.ip_payload > 0, abi::FACT_BODY);

    let mut entries = Vec::new();
    for version in rule.scope.versions() {
        let mut whole = Conditions::of(rule.matches.iter(), version, interfaces);
        whole.require_facts(facts | when(judges_options, abi::FACT_MALFORMED), facts);
        whole.needs |= when(rule.is_stateful, abi::NEED_CONNECTION);
        entries.push(assemble(version, whole, &edits, false)?);

        if judges_options && u32::from(edits.verdict) == abi::BOX_DROPS {
            let others = rule.matches.iter().filter(|test| !is_option(test));
            let mut malformed = Conditions::of(others, version, interfaces);
            malformed.require_facts(facts, facts);
            malformed.fix(Bits::of_facts(abi::FACT_MALFORMED, abi::FACT_MALFORMED));
            entries.push(assemble(version, malformed, &edits, true)?);
        }
        if depths.transport + depths.ip_payload > 0 {
            let is_visible = |test: &&Match| {
                !test.subject.layer().is_transport() && test.subject.kind() != Some(Kind::Payload)
            };
            let mut hidden =
                Conditions::of(rule.matches.iter().filter(is_visible), version, interfaces);
            hidden.require_facts(abi::FACT_IP | may_be, abi::FACT_IP | may_be);
            let parts = [
                (abi::SUMMARY_DEPTH, depths.transport),
                (abi::SUMMARY_IP_DEPTH, depths.ip_payload),
            ];
            let short = parts.into_iter().filter(|&(_, depth)| depth > 0);
            hidden.clauses.push(
                short.map(|(shift, depth)| Test::of_summary(shift, depth).opposite()).collect(),
            );
            entries.push(assemble(version, hidden, &Edits::doubt(), true)?);
        }
    }
    Ok(entries)
}

fn assemble(
    version: Version,
    mut conditions: Conditions,
    edits: &Edits,
    is_odd: bool,
) -> Result<Entry, String> {
    let is_anchored = conditions.anchor();
    let mut blobs = edits.blobs.clone();
    let anchor = conditions.options.first().filter(|_| is_anchored).and_then(OptionTest::as_words);
    let is_simple = conditions.options.len() == usize::from(anchor.is_some())
        && conditions.clauses.iter().all(|clause| clause.len() == 1);
    let mut checks = Vec::new();
    let ends = abi::CHECK_ENDS_CLAUSE as u8;
    let tests = conditions.facts.iter().chain(&conditions.fixed).map(|bits| bits.test());
    checks.extend(
        tests.chain(conditions.spans.iter().map(|span| span.test())).map(|test| test.check(ends)),
    );
    checks.extend(anchor.into_iter().flatten().map(|test| test.check(ends)));
    for clause in &conditions.clauses {
        let flags = |index: usize| if index + 1 == clause.len() { ends } else { 0 };
        checks.extend(clause.iter().enumerate().map(|(index, test)| test.check(flags(index))));
    }
    if checks.len() > abi::RULE_CHECKS as usize {
        return Err(format!(
            "the rule has too many long payload tests: it needs {} comparisons, and may have {}",
            checks.len(),
            abi::RULE_CHECKS
        ));
    }

    let word_checks = checks.len();
    checks.extend(conditions.options.iter().map(|test| test.check));
    let first_blob =
        size_of::<abi::box_rule>() + size_of_val(&checks[..]) + size_of_val(&edits.edits[..]);
    let place = |blob: usize| (first_blob + blob * size_of::<abi::box_blob>()) as u32;
    for (check, OptionTest { rest, .. }) in
        checks[word_checks..].iter_mut().zip(&conditions.options)
    {
        if let Some(rest) = rest {
            check.blob = place(blobs.len());
            blobs.push(*rest);
        }
    }
    let header = abi::box_rule {
        brief: when(u32::from(edits.flags) & abi::RULE_STATEFUL != 0, abi::BRIEF_STATEFUL)
            | when(
                u32::from(edits.chance) == abi::CERTAIN,
                u32::from(edits.verdict) << abi::BRIEF_VERDICT_SHIFT,
            ),
        chance: edits.chance,
        verdict: edits.verdict,
        flags: edits.flags
            | (when(is_anchored, abi::RULE_ANCHORED)
                | when(is_simple && word_checks <= abi::SIMPLE_CHECKS as usize, abi::RULE_SIMPLE))
                as u8,
        word_checks: word_checks as u16,
        option_checks: conditions.options.len() as u16,
        edits: edits.edits.len() as u32,
        ..Zeroable::zeroed()
    };
    let mut record = Vec::with_capacity(place(blobs.len()) as usize / 8);
    record.extend_from_slice(bytemuck::cast_slice(&[header]));
    record.extend_from_slice(bytemuck::cast_slice(&checks));
    for edit in &edits.edits {
        let placed = abi::box_edit { blob: place(edit.blob as usize), ..*edit };
        record.extend_from_slice(bytemuck::cast_slice(&[placed]));
    }
    record.extend_from_slice(bytemuck::cast_slice(&blobs));

    let list = match (is_odd, is_anchored) {
        (true, _) => abi::LIST_ODD,
        (_, true) => abi::LIST_OPTION,
        _ => abi::LIST_MAIN,
    };
    let (needs, is_doubt) =
        (conditions.needs | abi::NEED_PACKET, u32::from(edits.verdict) == abi::BOX_DOUBTS);
    let option_kind =
        conditions.options.first().filter(|_| is_anchored).map(|test| test.check.option_kind);
    let (key, span) = conditions.into_key(is_anchored);
    Ok(Entry { version, list, key, span, record, is_doubt, option_kind, needs })
}

fn when(holds: bool, bits: u32) -> u32 {
    if holds { bits } else { 0 }
}

fn blob(bytes: &[u8]) -> abi::box_blob {
    let mut blob = abi::box_blob::zeroed();
    bytemuck::bytes_of_mut(&mut blob)[..bytes.len()].copy_from_slice(bytes);
    blob
}
