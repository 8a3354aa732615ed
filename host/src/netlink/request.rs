//! Building messages.

use bytemuck::{Pod, bytes_of};
use netlink_packet_core::{NLA_F_NESTED, NLM_F_REQUEST};

#[derive(Clone)]
pub struct Request {
    kind: u16,
    flags: u16,
    payload: Vec<u8>,
}

impl Request {
    pub fn new(kind: u16, header: impl Pod) -> Self {
        Self { kind, flags: NLM_F_REQUEST, payload: bytes_of(&header).to_vec() }
    }

    #[must_use]
    pub fn flags(mut self, flags: u16) -> Self {
        self.flags |= flags;
        self
    }

    #[must_use]
    pub fn number(self, kind: u16, value: impl Pod) -> Self {
        self.bytes(kind, bytes_of(&value))
    }

    #[must_use]
    pub fn name(self, kind: u16, name: &[u8]) -> Self {
        self.bytes(kind, &[name, &[0]].concat())
    }

    #[must_use]
    pub fn nested(self, kind: u16, fill: impl FnOnce(Self) -> Self) -> Self {
        self.bytes(kind | NLA_F_NESTED, &fill(Self::new(0, ())).payload)
    }

    #[must_use]
    pub fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.payload.extend((value.len() as u16 + 4).to_ne_bytes());
        self.payload.extend(kind.to_ne_bytes());
        self.payload.extend(value);
        self.payload.resize(self.payload.len().next_multiple_of(4), 0);
        self
    }

    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    pub(super) fn encode(&self, flags: u16, sequence: u32) -> Vec<u8> {
        let length = (size_of::<libc::nlmsghdr>() + self.payload.len()) as u32;
        let flags = self.flags | flags;
        let port = 0u32;
        let parts =
            [bytes_of(&length), bytes_of(&self.kind), bytes_of(&flags), bytes_of(&sequence)];
        [&parts.concat(), bytes_of(&port), &self.payload].concat()
    }
}
