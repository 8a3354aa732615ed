//! The fixed headers of netlink messages, named after their C structures.

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Ifinfomsg {
    pub family: u8,
    pub pad: u8,
    pub link_type: u16,
    pub ifindex: u32,
    pub flags: u32,
    pub change: u32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Ifaddrmsg {
    pub family: u8,
    pub prefix_length: u8,
    pub flags: u8,
    pub scope: u8,
    pub ifindex: u32,
}

/// Also the header of a rule, where `kind` is the action.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Rtmsg {
    pub family: u8,
    pub destination_length: u8,
    pub source_length: u8,
    pub tos: u8,
    pub table: u8,
    pub protocol: u8,
    pub scope: u8,
    pub kind: u8,
    pub flags: u32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Rtnexthop {
    pub length: u16,
    pub flags: u8,
    pub hops: u8,
    pub ifindex: u32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Ndmsg {
    pub family: u8,
    pub pad: [u8; 3],
    pub ifindex: u32,
    pub state: u16,
    pub flags: u8,
    pub kind: u8,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Nhmsg {
    pub family: u8,
    pub scope: u8,
    pub protocol: u8,
    pub reserved: u8,
    pub flags: u32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Tcmsg {
    pub family: u8,
    pub pad: [u8; 3],
    pub ifindex: u32,
    pub handle: u32,
    pub parent: u32,
    pub info: u32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Nfgenmsg {
    pub family: u8,
    pub version: u8,
    /// Big-endian.
    pub resource: u16,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Genlmsghdr {
    pub command: u8,
    pub version: u8,
    pub reserved: u16,
}
