//! From a rule's targets to its verdict and its edits.

use bytemuck::Zeroable;

use super::blob;
use super::matches::bits_of;
use crate::abi;
use crate::language::{Field, Kind, Range, Rule, Subject, Target, TcpOption, Value};

/// Below it are the ports of servers.
const FIRST_SHUFFLED_PORT: u128 = 1024;

pub struct Edits {
    pub verdict: u8,
    pub chance: u16,
    pub flags: u8,
    /// Each `blob` is still an index into `blobs`.
    pub edits: Vec<abi::box_edit>,
    pub blobs: Vec<abi::box_blob>,
}

impl Edits {
    fn none(verdict: u32) -> Self {
        let chance = abi::CERTAIN as u16;
        Self { verdict: verdict as u8, chance, flags: 0, edits: Vec::new(), blobs: Vec::new() }
    }

    pub fn doubt() -> Self {
        Self::none(abi::BOX_DOUBTS)
    }

    pub fn of(rule: &Rule) -> Self {
        let mut all = Self::none(0);
        all.flags = if rule.is_stateful { abi::RULE_STATEFUL as u8 } else { 0 };
        let mut has_kept = false;
        for target in &rule.targets {
            match *target {
                Target::Accept => all.verdict = abi::BOX_ACCEPTS as u8,
                Target::Drop(chance) => (all.verdict, all.chance) = (abi::BOX_DROPS as u8, chance),
                Target::Modify(Subject::Option(option), ref value) => {
                    all.set_option(abi::EDIT_CHANGE_OPTION, option, Some(value));
                }
                Target::Modify(Subject::Field(field), ref value) => all.modify(field, value),
                Target::Modify(Subject::AnyOption, _) => {}
                Target::Add(option, ref value) => {
                    all.set_option(abi::EDIT_ADD_OPTION, option, value.as_ref())
                }
                Target::Strip(option) => all.strip(|kind| kind == option),
                Target::StripAll => all.strip(|_| true),
                Target::Keep(_) if std::mem::replace(&mut has_kept, true) => {}
                Target::Keep(_) => all.strip(|kind| !rule.targets.contains(&Target::Keep(kind))),
                Target::Map(field, range) | Target::Shuffle(field, Some(range)) => {
                    all.map(field, range)
                }
                Target::Shuffle(field, None) => {
                    let low = if field.kind == Kind::Port { FIRST_SHUFFLED_PORT } else { 1 };
                    all.map(field, Range { low, high: field.most() });
                }
            }
        }
        all
    }

    fn add_with_blob(&mut self, kind: u32, flags: u32, length: usize, bytes: abi::box_blob) {
        let (length, blob) = (length as u16, self.blobs.len() as u32);
        self.edits.push(abi::box_edit { kind: kind as u8, length, blob, ..Zeroable::zeroed() });
        self.blobs.push(bytes);
        self.flags |= flags as u8;
    }

    fn modify(&mut self, field: &Field, value: &Value) {
        let number = match value {
            Value::Bytes(bytes) => {
                let kind = if field.layer.is_transport() {
                    abi::EDIT_PAYLOAD
                } else {
                    abi::EDIT_IP_PAYLOAD
                };
                return self.add_with_blob(kind, abi::RULE_EDITS_PAYLOAD, bytes.len(), blob(bytes));
            }
            Value::Number(number) => *number,
            _ => return,
        };
        for bits in bits_of(field, Range { low: number, high: number }) {
            self.edits.push(abi::box_edit {
                kind: abi::EDIT_WORD as u8,
                word: bits.word - abi::WORD_NETWORK as u8,
                mask: bits.mask.to_be(),
                value: bits.value.to_be(),
                ..Zeroable::zeroed()
            });
        }
        self.flags |= if field.shapes_packet() { abi::RULE_RESHAPES as u8 } else { 0 };
    }

    fn set_option(&mut self, kind: u32, option: TcpOption, value: Option<&Value>) {
        let data = match value {
            Some(Value::Bytes(bytes)) => bytes.clone(),
            Some(Value::Number(number)) => {
                number.to_be_bytes()[16 - option.data_length().unwrap_or(0) as usize..].into()
            }
            _ => Vec::new(),
        };
        let bytes = [&[option.0, 2 + data.len() as u8][..], &data].concat();
        let grows = kind == abi::EDIT_ADD_OPTION || option.data_length().is_none();
        let flags = abi::RULE_EDITS_OPTIONS | if grows { abi::RULE_GROWS } else { 0 };
        self.add_with_blob(kind, flags, bytes.len(), blob(&bytes));
    }

    fn strip(&mut self, goes: impl Fn(TcpOption) -> bool) {
        let mut kinds = abi::box_blob::zeroed();
        for kind in (0..=u8::MAX).filter(|&kind| goes(TcpOption(kind))) {
            kinds.words[usize::from(kind / 64)] |= 1 << (kind % 64);
        }
        self.add_with_blob(abi::EDIT_STRIP, abi::RULE_EDITS_OPTIONS, 0, kinds);
    }

    fn map(&mut self, field: &Field, Range { low, high }: Range) {
        self.flags |= abi::RULE_MAPS as u8;
        self.edits.push(abi::box_edit {
            kind: abi::EDIT_MAP as u8,
            word: field.mapped().unwrap_or(abi::MAPPED_FIELDS - 1) as u8,
            mask: (low >> 64) as u64,
            value: low as u64,
            span: (high - low) as u64,
            ..Zeroable::zeroed()
        });
    }
}
