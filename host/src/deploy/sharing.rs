//! Runs the host program inside libxdp's dispatcher, beside other people's programs.

use std::collections::BTreeMap;

use shunt_loader::Program;

use super::attachments::Step;
use super::variant::Variant;
use super::workshop::Workshop;
use crate::snapshot::Link;
use crate::{Result, dispatcher};

pub struct Sharing {
    /// Whether to make a dispatcher on a hook that is free.
    possible: bool,
    /// By ifindex. A program in a dispatcher is loaded for that one.
    joined: BTreeMap<u32, (Variant, Program)>,
}

impl Default for Sharing {
    fn default() -> Self {
        Self { possible: dispatcher::has_lasting_bpffs(), joined: BTreeMap::new() }
    }
}

impl Sharing {
    pub fn program(&self, link: &Link) -> Option<&Program> {
        let (_, program) = self.joined.get(&link.ifindex)?;
        link.own_members().any(|id| id == program.id).then_some(program)
    }

    pub fn keep_only(&mut self, links: &[&Link]) {
        self.joined.retain(|_, (_, program)| {
            links.iter().any(|link| link.own_members().any(|id| id == program.id))
        });
    }

    /// One step toward `wanted`, or `None` if this hook is not, and is not to be, shared.
    pub fn step(
        &mut self,
        link: &Link,
        wanted: Option<Variant>,
        workshop: &Workshop,
    ) -> Result<Option<Step>> {
        // Others' programs would see a prefix, and two of ours would rewrite a packet twice.
        let wanted = wanted.filter(|variant| {
            variant.firmware.is_none()
                && !variant.strips_former
                && !variant.middlebox
                && variant.custom.is_empty()
                && variant.server == 0
        });
        let has_dispatcher = link.xdp.as_ref().is_some_and(|program| program.members.is_some());
        let makes_one = self.possible && link.xdp.is_none() && wanted.is_some();
        if !(has_dispatcher || makes_one) {
            return Ok(None);
        }
        let current = self
            .program(link)
            .filter(|_| self.joined.get(&link.ifindex).map(|joined| joined.0) == wanted);
        let current = current.map(|program| program.id);

        // The new program joins before the old one leaves, so that no packet meets neither.
        if let Some(variant) = wanted.filter(|_| current.is_none()) {
            match dispatcher::join(link.ifindex, workshop.open(variant)?, variant.program_name()) {
                Ok(id) => _ = self.joined.insert(link.ifindex, (variant, Program::from_id(id)?)),
                Err(error) if has_dispatcher => return Ok(Some(Step::DriverRefused(error))),
                // Attaching alone either works, or gives the driver's own words.
                Err(_) => return Ok(None),
            }
            self.possible &= dispatcher::members(link.ifindex).is_some();
            return Ok(Some(Step::Taken));
        }
        Ok(Some(match link.own_members().find(|&id| Some(id) != current) {
            Some(id) => dispatcher::leave(link.ifindex, id).into(),
            None => Step::None,
        }))
    }
}
