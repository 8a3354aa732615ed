//! Programs that a shunt attached, found again without its daemon.

use bytemuck::Zeroable;
use libbpf_rs::MapCore;
use shunt_loader::{Program, Table};

use super::{CONTROL_MAP, PROGRAM_NAME, xdp};
use crate::error::Doing;
use crate::introspect::link_message;
use crate::netlink::{Socket, errno};
use crate::snapshot::Link;
use crate::{Result, abi, probe};

fn find() -> Result<Vec<(Link, Program)>> {
    probe::require_privileges()?;
    let links = Socket::route().and_then(|mut socket| link_message::dump(&mut socket));
    let attached = links.doing("read the interfaces")?.into_iter().filter_map(|message| {
        Some((message.link, Program::from_id(message.native_program?).ok()?))
    });
    Ok(attached.filter(|(_, program)| program.name == PROGRAM_NAME).collect())
}

/// The interfaces that have a program of shunt's.
pub fn leftovers() -> Result<Vec<String>> {
    Ok(find()?.into_iter().map(|(link, _)| link.name).collect())
}

/// Detaches all of shunt's programs, and returns the interfaces that had one.
pub fn remove_leftovers() -> Result<Vec<String>> {
    let found = find()?;
    // The lease ends first: some drivers drop redirected frames once their own program is gone.
    for (_, program) in &found {
        for map in program.maps().filter(|map| map.name() == CONTROL_MAP) {
            if let Ok(control) = Table::<u32, abi::control>::new(map) {
                control.set(&0, &Zeroable::zeroed())?;
            }
        }
    }
    let mut outcome = Ok(());
    for (link, program) in &found {
        match xdp::exchange(link.ifindex, Some(program.id), None) {
            Err(error) if errno(&error) != Some(libc::ENODEV) => outcome = Err(error),
            _ => {}
        }
    }
    outcome.doing("detach a program")?;
    Ok(found.into_iter().map(|(link, _)| link.name).collect())
}
