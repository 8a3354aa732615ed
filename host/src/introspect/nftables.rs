//! Which nftables chains, iptables-nft's among them, can touch a forwarded packet.

use std::io;

use rustix::net::netlink::NETFILTER;

use crate::Family;
use crate::netlink::headers::Nfgenmsg;
use crate::netlink::{Request, Socket, errno};
use crate::snapshot::{Chain, HookPoint};

const NFTA_TABLE_NAME: u16 = 1;
const NFTA_TABLE_FLAGS: u16 = 2;
const NFT_TABLE_F_DORMANT: u32 = 1;
const NFTA_CHAIN_TABLE: u16 = 1;
const NFTA_CHAIN_NAME: u16 = 3;
const NFTA_CHAIN_HOOK: u16 = 4;
const NFTA_CHAIN_POLICY: u16 = 5;
const NFTA_CHAIN_USE: u16 = 6;
const NFTA_HOOK_HOOKNUM: u16 = 1;
const NFTA_RULE_TABLE: u16 = 1;
const NFTA_RULE_CHAIN: u16 = 2;
const NFTA_GEN_ID: u16 = 1;

pub struct Nftables(Socket);

impl Nftables {
    /// `None` on a kernel without nftables.
    pub fn open() -> io::Result<Option<Self>> {
        let Some(mut this) = Socket::optional(NETFILTER)?.map(Self) else { return Ok(None) };
        match this.generation() {
            Err(error) if matches!(errno(&error), Some(libc::EINVAL | libc::EOPNOTSUPP)) => {
                Ok(None)
            }
            other => other.map(|_| Some(this)),
        }
    }

    pub fn generation(&mut self) -> io::Result<Option<u32>> {
        self.0.get(&request(libc::NFT_MSG_GETGEN, 0), |message| {
            Ok(message.payload.split::<Nfgenmsg>()?.1.big_endian(NFTA_GEN_ID))
        })
    }

    /// Returns once no transaction that had begun is still under way.
    ///
    /// A commit raises the generation before it applies chain policies, and dumps take no lock. An
    /// empty batch changes nothing, but needs the lock that a commit holds until after `NEWGEN`.
    pub fn wait_for_commits(&mut self) -> io::Result<()> {
        let resource = (libc::NFNL_SUBSYS_NFTABLES as u16).to_be();
        let [begin, end] = [libc::NFNL_MSG_BATCH_BEGIN, libc::NFNL_MSG_BATCH_END]
            .map(|kind| Request::new(kind as u16, Nfgenmsg { resource, ..Default::default() }));
        self.0.send(&[&begin, &end], 0)
    }

    pub fn active_chains(&mut self) -> io::Result<Vec<Chain>> {
        let dormant = self.0.dump(&request(libc::NFT_MSG_GETTABLE, 0), |message| {
            let (header, table) = message.payload.split::<Nfgenmsg>()?;
            let flags = table.big_endian(NFTA_TABLE_FLAGS).unwrap_or(0);
            let name = table.get(NFTA_TABLE_NAME).filter(|_| flags & NFT_TABLE_F_DORMANT != 0);
            Ok(name.map(|name| (header.family, name.name().to_vec())))
        })?;

        self.0.dump(&request(libc::NFT_MSG_GETCHAIN, 0), |message| {
            let (header, chain) = message.payload.split::<Nfgenmsg>()?;
            let hook = chain.nested(NFTA_CHAIN_HOOK)?.big_endian(NFTA_HOOK_HOOKNUM);
            let (Some((family, point)), Some(table), Some(name)) = (
                hook.and_then(|hook| forwarding_hook(header.family, hook)),
                chain.get(NFTA_CHAIN_TABLE),
                chain.get(NFTA_CHAIN_NAME),
            ) else {
                return Ok(None);
            };
            if dormant.contains(&(header.family, table.name().to_vec())) {
                return Ok(None);
            }
            // The use count misses rules that a transaction under way deletes, though it may yet be
            // aborted. The dump misses a rule that is too large for it.
            let rules = request(libc::NFT_MSG_GETRULE, header.family)
                .name(NFTA_RULE_TABLE, table.name())
                .name(NFTA_RULE_CHAIN, name.name());
            let socket = Socket::optional(NETFILTER)?.ok_or(io::ErrorKind::Unsupported)?;
            let has_rules =
                chain.big_endian(NFTA_CHAIN_USE) != Some(0) || socket.dump_has_any(&rules)?;
            let accepts = chain.big_endian(NFTA_CHAIN_POLICY) == Some(libc::NF_ACCEPT as u32);
            let (table, name) = (table.text(), name.text());
            let chain = Chain { legacy: false, family, table, name, point, has_rules };
            Ok((has_rules || !accepts).then_some(chain))
        })
    }
}

fn request(message: libc::c_int, family: u8) -> Request {
    let kind = libc::NFNL_SUBSYS_NFTABLES << 8 | message;
    Request::new(kind as u16, Nfgenmsg { family, ..Default::default() })
}

fn forwarding_hook(family: u8, hook: u32) -> Option<(Option<Family>, HookPoint)> {
    let point = HookPoint::FORWARDING.iter().find(|&&(_, number)| number == hook).map(|p| p.0);
    match (family.into(), hook as libc::c_int) {
        (libc::NFPROTO_NETDEV, libc::NF_NETDEV_INGRESS)
        | (libc::NFPROTO_INET, libc::NF_INET_INGRESS) => Some((None, HookPoint::Ingress)),
        (libc::NFPROTO_NETDEV, _) => Some((None, HookPoint::Egress)),
        (libc::NFPROTO_INET, _) => Some((None, point?)),
        (libc::NFPROTO_IPV4, _) => Some((Some(Family::Ipv4), point?)),
        (libc::NFPROTO_IPV6, _) => Some((Some(Family::Ipv6), point?)),
        // ARP and bridged frames stay with Linux anyway.
        _ => None,
    }
}
