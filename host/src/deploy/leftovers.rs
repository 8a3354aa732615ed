//! Programs that a shunt attached, found again without its daemon.

use std::{io, thread};

use bytemuck::Zeroable;
use shunt_loader::Program;

use super::xdp::{self, Side};
use super::{CONTROL_MAP, PROGRAM_NAMES, tc};
use crate::error::Doing;
use crate::introspect::link_message;
use crate::introspect::tc::{Qdiscs, Tcx};
use crate::netlink::{Socket, errno};
use crate::snapshot::Link;
use crate::steering::Registry;
use crate::{Error, Result, abi, dispatcher, probe};

struct Leftover {
    link: Link,
    on_host: Option<Program>,
    on_card: Option<Program>,
    in_dispatcher: Vec<Program>,
    /// That of a running server, which gets the hook.
    heir: Option<Program>,
}

fn read_links() -> io::Result<Vec<link_message::LinkMessage>> {
    let mut socket = Socket::route()?;
    let (qdiscs, mut tcx) = (Qdiscs::read(&mut socket)?, Tcx::default());
    let mut links = link_message::dump(&mut socket)?;
    for link in links.iter_mut().map(|message| &mut message.link) {
        link.tc = tcx.add_to(qdiscs.of_link(&mut socket, link.ifindex)?, link.ifindex);
    }
    Ok(links)
}

fn find() -> Result<Vec<Leftover>> {
    probe::require_privileges()?;
    let links = read_links();
    let named = |id: Option<u32>, names: &[&str]| {
        Program::from_id(id?).ok().filter(|program| names.contains(&program.name.as_str()))
    };
    let servers = Registry::open()?.read();
    let server = |link: &Link| servers.get(&link.ifindex).map(|server| server.program);
    let all = links.doing("read the interfaces")?.into_iter().map(|message| Leftover {
        on_host: named(
            message.native_program.filter(|&id| Some(id) != server(&message.link)),
            &PROGRAM_NAMES,
        ),
        heir: named(server(&message.link), &PROGRAM_NAMES),
        on_card: named(message.offloaded_program, &[shunt_nic::PROGRAM_NAME]),
        in_dispatcher: named(message.native_program, &[dispatcher::NAME])
            .and_then(|_| dispatcher::members(message.link.ifindex))
            .into_iter()
            .flatten()
            .filter_map(|id| named(Some(id), &PROGRAM_NAMES))
            .collect(),
        link: message.link,
    });
    Ok(all
        .filter(|found| {
            found.on_host.is_some()
                || found.on_card.is_some()
                || !found.in_dispatcher.is_empty()
                || found.link.tc.own().next().is_some()
        })
        .collect())
}

/// The interfaces that have a program of shunt's.
pub fn leftovers() -> Result<Vec<String>> {
    Ok(find()?.into_iter().map(|found| found.link.name).collect())
}

/// Detaches all of shunt's programs, and returns the interfaces that had one.
pub fn remove_leftovers() -> Result<Vec<String>> {
    let found = find()?;
    Registry::open()?.tidy();
    // The lease ends first: some drivers drop redirected frames once their own program is gone.
    let on_host = found.iter().flat_map(|found| found.on_host.iter().chain(&found.in_dispatcher));
    let on_tc = found.iter().flat_map(|found| found.link.tc.own());
    let on_tc: Vec<_> = on_tc.filter_map(|(id, _)| Program::from_id(id).ok()).collect();
    for control in on_host.chain(&on_tc).filter_map(|program| program.table(CONTROL_MAP)) {
        control.set(&0u32, &abi::control::zeroed())?;
    }
    let cards: Vec<_> =
        found.iter().map(|found| detach(&found.link, Side::Card, &found.on_card, None)).collect();
    if found.iter().any(|found| found.on_card.is_some()) {
        thread::sleep(xdp::RING_DRAIN);
    }
    // A card that still makes prefixes keeps the program that strips them.
    let hosts = found.iter().zip(cards).map(|(found, card)| {
        let leave = |program: &Program| {
            detached(&found.link, dispatcher::leave(found.link.ifindex, program.id))
        };
        card.and_then(|()| detach(&found.link, Side::Host, &found.on_host, found.heir.as_ref()))
            .and_then(|()| found.in_dispatcher.iter().try_for_each(leave))
            .and_then(|()| {
                found.link.tc.own().try_for_each(|(id, place)| {
                    detached(&found.link, tc::detach(found.link.ifindex, id, place))
                })
            })
    });
    // One failure stops no other interface from being freed.
    hosts.collect::<Vec<_>>().into_iter().collect::<Result<()>>()?;
    Ok(found.into_iter().map(|found| found.link.name).collect())
}

fn detach(
    link: &Link,
    side: Side,
    program: &Option<Program>,
    heir: Option<&Program>,
) -> Result<()> {
    let Some(program) = program else { return Ok(()) };
    detached(link, xdp::exchange(link.ifindex, side, Some(program.id), heir))
}

fn detached(link: &Link, outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if errno(&error) != Some(libc::ENODEV) => Err(Error::remediable(
            format!("cannot detach from {}: {error}", link.name),
            "remove the cause, and run shunt stop again",
        )),
        _ => Ok(()),
    }
}
