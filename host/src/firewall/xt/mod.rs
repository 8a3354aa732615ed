//! iptables' matches and targets, which both back ends hand over as the kernel's structures. The
//! offsets are those of `include/uapi/linux/netfilter/xt_*.h`.

mod conntrack;
mod matches;
mod targets;

use bytemuck::Pod;

use super::Item;
use crate::Family;

/// Matches that neither act, remember nor drop, so that those after them still narrow a rule.
const TRACELESS: [&str; 17] = [
    "addrtype",
    "bpf",
    "cgroup",
    "connbytes",
    "conntrack",
    "cpu",
    "devgroup",
    "eui64",
    "helper",
    "ipv6header",
    "owner",
    "rateest",
    "realm",
    "string",
    "time",
    "tos",
    "u32",
];

pub struct Extension<'a> {
    pub name: &'a str,
    pub revision: u32,
    pub data: &'a [u8],
    /// `None` in a table for both.
    pub family: Option<Family>,
}

impl Extension<'_> {
    /// The text of a `comment` match.
    pub fn comment(&self) -> Option<String> {
        let text = self.data.split(|&byte| byte == 0).next().filter(|_| self.name == "comment")?;
        Some(crate::names::decoded(text))
    }

    pub fn as_match(&self) -> Vec<Item> {
        self.family.and_then(|family| self.known_match(family)).unwrap_or_else(|| {
            let what = format!("the match {} (revision {})", self.name, self.revision).into();
            vec![if TRACELESS.contains(&self.name) {
                Item::UnknownMatch(what)
            } else {
                Item::Unsupported(what)
            }]
        })
    }

    pub fn as_target(&self) -> Vec<Item> {
        self.known_target().unwrap_or_else(|| match self.name {
            "SET" => vec![Item::ChangesIpset(None)],
            name => vec![Item::Unsupported(format!("the target {name}").into())],
        })
    }

    fn at<T: Pod>(&self, offset: usize) -> Option<T> {
        self.bytes(offset, size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    fn byte(&self, offset: usize) -> Option<u32> {
        self.at::<u8>(offset).map(Into::into)
    }

    fn has(&self, offset: usize, bits: u32) -> Option<bool> {
        self.byte(offset).map(|flags| flags & bits != 0)
    }

    fn bytes(&self, offset: usize, length: usize) -> Option<&[u8]> {
        self.data.get(offset..)?.get(..length)
    }
}
