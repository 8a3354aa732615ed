//! Gets a server's program its packets: from the daemon's pipeline, or else on the hook itself.

use std::os::unix::net::UnixStream;

use shunt_loader::Program;

use super::registry::{Registration, Seat};
use crate::deploy::SERVER_PROGRAM;
use crate::deploy::xdp::{self, Side};
use crate::introspect::{LinkReader, Surveyor};
use crate::snapshot::Link;
use crate::{Error, Result, runtime};

pub struct Hook {
    program: Program,
    entry: u32,
    seat: Seat,
    ifindex: u32,
    /// The last program on the hook that was seen to lead to ours.
    leading: Option<u32>,
}

impl Hook {
    pub fn new(
        program: Program,
        registration: &Registration,
        seat: Seat,
        ifindex: u32,
    ) -> Result<Self> {
        seat.announce(registration)?;
        Ok(Self { program, entry: registration.entry(), seat, ifindex, leading: None })
    }

    pub fn is_alone(&self) -> bool {
        self.leading == Some(self.program.id)
    }

    /// `attached` is the program on the hook. Returns false while the daemon has yet to act.
    pub fn secure(
        &mut self,
        name: &str,
        attached: Option<u32>,
        surveyor: &Surveyor,
    ) -> Result<bool> {
        let leads = |&id: &u32| {
            Some(id) == self.leading
                || id == self.program.id
                || Program::from_id(id).is_ok_and(|other| other.uses_map(self.entry))
        };
        self.leading = attached.filter(leads);
        if self.leading.is_some() {
            return Ok(true);
        }
        if UnixStream::connect(runtime::path(runtime::SOCKET)?).is_ok() {
            return self
                .seat
                .take_refusal()
                .map_or(Ok(false), |(why, remedy)| Err(refusal(name, &why, remedy)));
        }
        let links = LinkReader::open()?.read(surveyor)?;
        let Some(link) = links.iter().find(|link| link.ifindex == self.ifindex) else {
            return Ok(false);
        };
        require_free(link)?;
        match xdp::exchange(link.ifindex, Side::Host, link.own_programs()[0], Some(&self.program)) {
            Ok(()) => self.leading = Some(self.program.id),
            // A daemon that is starting has come first.
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => return Ok(false),
            Err(error) => {
                let why = xdp::refusal(link, &error);
                return Err(refusal(name, &why.detail, why.remedy.unwrap_or_default()));
            }
        }
        Ok(true)
    }
}

impl Drop for Hook {
    fn drop(&mut self) {
        // This fails unless our own program is on the hook, and any other is the daemon's to change.
        let _ = xdp::exchange(self.ifindex, Side::Host, Some(self.program.id), None);
    }
}

/// What a daemon has left may go, unless it still has work.
fn require_free(link: &Link) -> Result<()> {
    let name = &link.name;
    let left_on_xdp =
        link.xdp.as_ref().is_some_and(|program| program.is_shunt && program.name != SERVER_PROGRAM);
    let has_rules = (left_on_xdp || link.tc.own().next().is_some())
        && (runtime::path(runtime::JOURNAL)?.exists() || runtime::path(runtime::STAGES)?.exists());
    if has_rules || link.own_programs()[1].is_some() || link.own_members().next().is_some() {
        let remedy = "shunt run to take them over, or shunt stop to remove them";
        return Err(refusal(
            name,
            "a daemon has left programs there that are still in use",
            remedy,
        ));
    }
    match link.xdp.as_ref().filter(|program| !program.is_shunt) {
        Some(other) => {
            let (why, remedy) = other.in_the_way(link);
            Err(refusal(name, &why, remedy))
        }
        None => Ok(()),
    }
}

pub fn refusal(name: &str, why: &str, remedy: impl Into<String>) -> Error {
    Error::remediable(format!("cannot serve on {name}: {why}"), remedy)
}
