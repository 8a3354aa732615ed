//! The targets other than verdicts.

use shunt_helpers::classifier::Assignment;

use super::Extension;
use crate::firewall::{Item, key};

impl Extension<'_> {
    pub(super) fn known_target(&self) -> Option<Vec<Item>> {
        match (self.name, self.revision) {
            ("MARK", 2) => Some(vec![Item::Assign(Assignment::constant(
                key::MARK,
                !self.at::<u32>(4)?,
                self.at(0)?,
            ))]),
            ("CONNMARK", 1) => self.connection_mark(self.byte(12)?),
            ("CONNMARK", 2) if self.byte(13)? == 0 => self.connection_mark(self.byte(14)?),
            ("NOTRACK", 0) => Some(vec![Item::Notrack]),
            ("CT", 0..=2) if self.at::<u16>(0)? & 1 != 0 => Some(vec![Item::Notrack]),
            ("SET", 1..=3) => {
                let sets =
                    [self.at::<u16>(0)?, self.at(4)?].into_iter().filter(|&set| set != u16::MAX);
                let changes = sets.map(|set| Item::ChangesIpset(Some(set)));
                Some(changes.chain([Item::Unsupported("the target SET".into())]).collect())
            }
            _ => None,
        }
    }

    fn connection_mark(&self, mode: u32) -> Option<Vec<Item>> {
        let [value, of_connection, of_packet]: [u32; 3] = self.at(0)?;
        let copy =
            |word, mask: u32, source, take| Assignment { word, keep: !mask, source, take, flip: 0 };
        let modes = [
            Assignment::constant(key::CT_MARK, !of_connection, value),
            copy(key::CT_MARK, of_connection, key::MARK, of_packet),
            copy(key::MARK, of_packet, key::CT_MARK, of_connection),
        ];
        Some(vec![Item::Match(key::TRACKED.into()), Item::Assign(*modes.get(mode as usize)?)])
    }
}
