//! The host program's objects, with the monitor's applications linked in.

use std::borrow::Cow;

use shunt_monitor::apps::Linkage;

use super::variant::Entry;
use crate::Result;

const XDP: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/pipeline.bpf.o"));
const TC: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/tc.bpf.o"));

/// The default has no application.
pub struct Linked {
    pub linkage: Linkage,
    xdp: Cow<'static, [u8]>,
    tc: Cow<'static, [u8]>,
}

impl Default for Linked {
    fn default() -> Self {
        Self { linkage: Linkage::default(), xdp: XDP.into(), tc: TC.into() }
    }
}

impl Linked {
    pub fn new(linkage: Linkage) -> Result<Self> {
        let apps = || linkage.objects.iter().map(Vec::as_slice);
        let [xdp, tc] = [XDP, TC].map(|host| shunt_loader::link([host].into_iter().chain(apps())));
        Ok(Self { xdp: xdp?.into(), tc: tc?.into(), linkage })
    }

    pub fn object(&self, entry: Entry) -> &[u8] {
        if entry == Entry::Tc { &self.tc } else { &self.xdp }
    }
}
