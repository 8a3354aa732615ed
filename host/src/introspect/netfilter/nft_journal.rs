//! The rules of nftables as the kernel lists them, kept up to date by its announcements.
//!
//! A dump starts over for each datagram, so its time grows with the square of the rules. Rules that
//! are appended or deleted need none. For any other change, their chain alone is dumped again.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use netlink_packet_core::NLM_F_APPEND;
use rustix::net::netlink::NETFILTER;

use crate::netlink::headers::Nfgenmsg;
use crate::netlink::{Drained, Message, Socket};

const NFT_MSG_DESTROYCHAIN: libc::c_int = 27;
const NFT_MSG_DESTROYRULE: libc::c_int = 28;
const NFTA_TABLE: u16 = 1;
const NFTA_CHAIN_HANDLE: u16 = 2;
const NFTA_CHAIN_NAME: u16 = 3;
const NFTA_RULE_CHAIN: u16 = 2;
const NFTA_RULE_HANDLE: u16 = 3;
const NFTA_RULE_POSITION: u16 = 6;
/// A commit announces all its rules before any can be read. This holds some 250,000.
const BACKLOG: libc::c_int = 128 << 20;

/// Family, table and chain.
pub type ChainKey = (u8, Vec<u8>, Vec<u8>);

#[derive(Default)]
pub struct Listed {
    /// Each with its handle.
    rules: Vec<(u64, Box<[u8]>)>,
    deleted: HashSet<u64>,
    /// In the commit at hand.
    has_gained: bool,
    has_lost: bool,
}

/// A chain that is not here has no rules, and one with `None` must be dumped.
pub type Chains = HashMap<ChainKey, Option<Listed>>;

/// Every chain's name, by its family, table and handle.
pub type Names = HashMap<(u8, Vec<u8>, u64), Vec<u8>>;

pub struct Journal {
    socket: Socket,
    /// `None` if announcements were missed.
    pub chains: Option<Chains>,
    pub names: Names,
}

impl Journal {
    pub fn subscribe() -> io::Result<Self> {
        let socket = Socket::optional(NETFILTER)?.ok_or(io::ErrorKind::Unsupported)?;
        let socket = socket.subscribe_with_backlog(&[libc::NFNLGRP_NFTABLES as u32], BACKLOG)?;
        Ok(Self { socket, chains: None, names: Names::new() })
    }

    /// Takes in what has been announced, and returns whether there was anything.
    pub fn follow(&mut self) -> io::Result<bool> {
        let mut any = false;
        loop {
            // After an error nothing is known.
            let mut chains = self.chains.take();
            let drained = self.socket.drain(|message| {
                any = true;
                // Rules name the chains that they jump to.
                if renames(&mut self.names, message)? {
                    chains = None;
                }
                chains.as_mut().map_or(Ok(()), |chains| apply(chains, message))
            })?;
            self.chains = chains.filter(|_| drained != Drained::Overrun);
            if drained != Drained::Some {
                return Ok(any || drained == Drained::Overrun);
            }
        }
    }
}

impl AsFd for Journal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The chain and the handle of the rule in `message`.
pub fn place_of(message: Message<'_>) -> io::Result<(ChainKey, u64)> {
    let handle = message.payload.split::<Nfgenmsg>()?.1.big_endian_64(NFTA_RULE_HANDLE);
    Ok((key(message, NFTA_RULE_CHAIN)?, handle.unwrap_or(0)))
}

fn key(message: Message<'_>, chain: u16) -> io::Result<ChainKey> {
    let (header, attributes) = message.payload.split::<Nfgenmsg>()?;
    let name = |kind| attributes.get(kind).unwrap_or_default().name().to_vec();
    Ok((header.family, name(NFTA_TABLE), name(chain)))
}

fn renames(names: &mut Names, message: Message<'_>) -> io::Result<bool> {
    let kind = libc::c_int::from(message.kind & 0xff);
    if !matches!(kind, libc::NFT_MSG_NEWCHAIN | libc::NFT_MSG_DELCHAIN | NFT_MSG_DESTROYCHAIN) {
        return Ok(false);
    }
    let (family, table, name) = key(message, NFTA_CHAIN_NAME)?;
    let attributes = message.payload.split::<Nfgenmsg>()?.1;
    let chain = (family, table, attributes.big_endian_64(NFTA_CHAIN_HANDLE).unwrap_or(0));
    if kind == libc::NFT_MSG_NEWCHAIN {
        return Ok(names.insert(chain, name.clone()).is_some_and(|before| before != name));
    }
    // Also for a chain that only loses a device; that is a base chain, to which nothing jumps.
    names.remove(&chain);
    Ok(false)
}

fn apply(chains: &mut Chains, message: Message<'_>) -> io::Result<()> {
    match libc::c_int::from(message.kind & 0xff) {
        kind @ (libc::NFT_MSG_NEWRULE | libc::NFT_MSG_DELRULE | NFT_MSG_DESTROYRULE) => {
            let (chain, handle) = place_of(message)?;
            let after = message.payload.split::<Nfgenmsg>()?.1.big_endian_64(NFTA_RULE_POSITION);
            let chain = chains.entry(chain).or_insert_with(|| Some(Listed::default()));
            chain.take_if(|listed| match kind {
                libc::NFT_MSG_NEWRULE => !listed.append(handle, after, message),
                _ => !listed.delete(handle),
            });
        }
        // It may be another chain under this name.
        libc::NFT_MSG_NEWCHAIN => {
            if let Some(chain) = chains.get_mut(&key(message, NFTA_CHAIN_NAME)?) {
                chain.take_if(|listed| listed.rules.len() > listed.deleted.len());
            }
        }
        libc::NFT_MSG_NEWGEN => chains.values_mut().flatten().for_each(Listed::end_commit),
        _ => {}
    }
    Ok(())
}

impl Listed {
    pub fn push(&mut self, handle: u64, message: Message<'_>) {
        self.rules.push((handle, message.payload.0.into()));
    }

    /// The payloads of their messages, in order.
    pub fn rules(&self) -> impl Iterator<Item = &[u8]> {
        let living = self.rules.iter().filter(|(handle, _)| !self.deleted.contains(handle));
        living.map(|(_, payload)| &**payload)
    }

    /// Returns whether the rule is sure to be the last so far.
    ///
    /// `nf_tables_rule_notify()` names no rule `after` for either end of a chain, and flags as
    /// appended also a rule that takes the place of a deleted one.
    fn append(&mut self, handle: u64, after: Option<u64>, message: Message<'_>) -> bool {
        if self.rules.len() == self.deleted.len() {
            *self = Self::default();
        }
        let follows_last =
            after.is_none_or(|after| self.rules.last().is_some_and(|last| last.0 == after));
        self.has_gained = true;
        self.push(handle, message);
        message.flags & NLM_F_APPEND != 0 && follows_last && !self.has_lost
    }

    fn delete(&mut self, handle: u64) -> bool {
        self.has_lost = true;
        self.deleted.insert(handle) && !self.has_gained
    }

    fn end_commit(&mut self) {
        let deleted = std::mem::take(&mut self.deleted);
        if !deleted.is_empty() {
            self.rules.retain(|(handle, _)| !deleted.contains(handle));
        }
        (self.has_gained, self.has_lost) = (false, false);
    }
}
