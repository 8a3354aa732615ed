//! Keeps the rules for a server's SYNs in step with the firewall.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use shunt_loader::Maps;

use crate::deploy::rules::RuleImage;
use crate::firewall::Filter;
use crate::firewall::admission::{self, Setting};
use crate::introspect::{FirewallReader, Occasion, Surveyor};
use crate::{Doing, Result, abi};

pub struct Gate {
    reader: FirewallReader,
    image: RuleImage,
    filter: Option<(Arc<Filter>, Setting)>,
}

impl Gate {
    pub fn new(reader: FirewallReader, maps: &Maps, cpus: u32) -> Result<Self> {
        Ok(Self { reader, image: RuleImage::open(maps, cpus)?, filter: None })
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
    pub fn follow(
        &mut self,
        surveyor: &Surveyor,
        survey: &abi::survey,
        setting: Setting,
        poll: Option<bool>,
    ) -> Result<bool> {
        let announced = self.reader.announced().doing("read netlink's announcements")?;
        // After an error everything is read again.
        let known = self.filter.take();
        let source = known.as_ref().map(|(filter, _)| filter.source.clone()).unwrap_or_default();
        let occasion = Occasion { announced: announced || known.is_none(), poll };
        let firewall = self.reader.read(surveyor, survey, &source, occasion)?;
        self.filter = known.filter(|(_, former)| firewall == source && *former == setting);
        if self.filter.is_some() {
            return self.image.free_former().map(|()| false);
        }
        let filter = Arc::new(admission::compile(&firewall, &setting));
        self.image.replace(&filter)?;
        self.filter = Some((filter, setting));
        Ok(true)
    }

    pub fn why_unjudged(&self, address: SocketAddr) -> Option<String> {
        let (filter, setting) = self.filter.as_ref()?;
        admission::why_unjudged(filter, setting, address)
    }
}
