//! Keeps the rules for a server's SYNs in step with the firewall.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use shunt_loader::Maps;

use crate::deploy::rules::RuleImage;
use crate::firewall::{Filter, admission};
use crate::introspect::{FirewallReader, Occasion, Surveyor};
use crate::snapshot::Link;
use crate::{Doing, Result};

pub struct Gate {
    reader: FirewallReader,
    image: RuleImage,
    /// With the name of the link that it was compiled for.
    filter: Option<(Arc<Filter>, String)>,
    has_ipsec: bool,
}

impl Gate {
    pub fn new(reader: FirewallReader, maps: &Maps, cpus: u32) -> Result<Self> {
        Ok(Self { reader, image: RuleImage::open(maps, cpus)?, filter: None, has_ipsec: false })
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.reader.fd()
    }

    /// The nftables generation that the rules are good for; `None` while they keep changing.
    pub fn generation(&self) -> Option<u32> {
        let is_whole = self.filter.as_ref().is_some_and(|(filter, _)| !filter.source.incomplete);
        is_whole.then_some(self.reader.generation)
    }

    /// Returns whether the rules have changed. `poll` is as in [`Occasion`].
    pub fn follow(&mut self, surveyor: &Surveyor, link: &Link, poll: Option<bool>) -> Result<bool> {
        let survey = surveyor.namespace()?;
        let announced = self.reader.announced().doing("read netlink's announcements")?;
        // After an error everything is read again.
        let known = self.filter.take();
        let source = known.as_ref().map(|(filter, _)| filter.source.clone()).unwrap_or_default();
        let occasion = Occasion { announced: announced || known.is_none(), poll };
        let firewall = self.reader.read(surveyor, &survey, &source, occasion)?;
        let had_ipsec = std::mem::replace(&mut self.has_ipsec, survey.ipsec_inbound != 0);
        self.filter = known.filter(|(_, name)| {
            firewall == source && *name == link.name && had_ipsec == self.has_ipsec
        });
        if self.filter.is_some() {
            return self.image.free_former().map(|()| false);
        }
        let mut filter = admission::compile(&firewall, link);
        if self.has_ipsec {
            filter.headers = Default::default();
        }
        let filter = Arc::new(filter);
        self.image.replace(&filter)?;
        self.filter = Some((filter, link.name.clone()));
        Ok(true)
    }

    pub fn why_unjudged(&self, link: &Link, address: SocketAddr) -> Option<String> {
        if self.has_ipsec {
            return Some("IPsec policy applies to what this host receives".into());
        }
        admission::why_unjudged(&self.filter.as_ref()?.0, link, address)
    }
}
