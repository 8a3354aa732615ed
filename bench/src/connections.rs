//! Connections, opened before the loop starts.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::abi::HEAD_SIZE;
use crate::interrupt;
use crate::rig::Rig;
use crate::traffic::{
    Frame, INGRESS_MAC, SENDER_MAC, Segment, Traffic, ipv4_frame, long_frame, written,
};

/// Opening more takes longer than the first of them live.
pub const MAX_CONNECTIONS: u32 = 20_000;
const PATIENCE: Duration = Duration::from_secs(1);

/// What the router made of each flow's frame.
pub struct Connections(HashSet<Frame>);

impl Connections {
    /// Sends each flow's first packet, its reply, and the frame that will circle.
    pub fn open(rig: &Rig, traffic: &Traffic, translates: bool) -> Result<Self> {
        let sender = *traffic.ends(0).0.ip();
        let mac = written(SENDER_MAC);
        rig.router.ip(&format!("neighbour add {sender} lladdr {mac} dev in0"))?;

        let mut frames = HashSet::new();
        let open = |flow| {
            let (from, to) = traffic.ends(flow);
            let send = |segment, length| {
                let frame =
                    long_frame(INGRESS_MAC, (from, to), traffic.transport, segment, length)?;
                rig.send(&frame, PATIENCE)?.with_context(|| format!("nothing came through to {to}"))
            };
            let (router, outside) = origin(&send(Segment::Opening, HEAD_SIZE)?);
            rig.reply(&ipv4_frame(router, to, outside, traffic.transport, Segment::Answer)?)?;
            for (length, _) in traffic.size.mix() {
                let data = send(Segment::Data, length)?;
                let translated = *outside.ip() != sender && origin(&data).1 == outside;
                ensure!(translated == translates, "the flow to {to} came through from {outside}");
                frames.insert(data);
            }
            interrupt::sleep(Duration::ZERO)
        };
        (0..traffic.flows).try_for_each(open)?;
        Ok(Self(frames))
    }

    /// Fails unless the last turn's last frames are, byte for byte, ones that opening made.
    pub fn check(&self, rig: &Rig) -> Result<()> {
        let wrong = rig.last_loopful().filter(|frame| !self.0.contains(frame)).count();
        ensure!(wrong == 0, "{wrong} frames were not translated as they first were");
        Ok(())
    }
}

/// The source MAC address, IP address and port.
fn origin(frame: &[u8]) -> ([u8; 6], SocketAddrV4) {
    let address = Ipv4Addr::new(frame[26], frame[27], frame[28], frame[29]);
    let port = u16::from_be_bytes([frame[34], frame[35]]);
    (std::array::from_fn(|octet| frame[6 + octet]), SocketAddrV4::new(address, port))
}
