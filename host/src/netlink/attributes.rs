//! Reading attributes in place.

use std::io;
use std::net::IpAddr;

use bytemuck::Pod;
use netlink_packet_core::NlasIterator;

/// A run of attributes whose lengths have been checked.
#[derive(Clone, Copy, Default)]
pub struct Attributes<'a>(&'a [u8]);

impl<'a> Attributes<'a> {
    pub fn new(bytes: &'a [u8]) -> io::Result<Self> {
        NlasIterator::new(bytes).map_err(|error| malformed(&error.to_string()))?;
        Ok(Self(bytes))
    }

    pub fn iter(self) -> impl Iterator<Item = (u16, Value<'a>)> {
        NlasIterator::new(self.0).into_iter().flatten().map(|a| (a.kind_bare(), Value(a.value())))
    }

    pub fn get(self, kind: u16) -> Option<Value<'a>> {
        self.iter().find(|&(found, _)| found == kind).map(|(_, value)| value)
    }

    pub fn number<T: Pod>(self, kind: u16) -> Option<T> {
        self.get(kind)?.read()
    }

    pub fn big_endian(self, kind: u16) -> Option<u32> {
        self.number(kind).map(u32::from_be)
    }

    pub fn big_endian_64(self, kind: u16) -> Option<u64> {
        self.number(kind).map(u64::from_be)
    }

    /// Whether it has no attribute above `last`.
    pub fn ends_by(self, last: u16) -> bool {
        self.iter().all(|(kind, _)| kind <= last)
    }

    pub fn text(self, kind: u16) -> Option<String> {
        self.get(kind).map(Value::text)
    }

    /// Empty where the attribute is absent.
    pub fn nested(self, kind: u16) -> io::Result<Self> {
        self.get(kind).map_or(Ok(Self::default()), Value::nested)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Value<'a>(pub &'a [u8]);

impl<'a> Value<'a> {
    /// The `T` at the start; the kernel extends structures at their end.
    pub fn read<T: Pod>(self) -> Option<T> {
        self.at(0)
    }

    pub fn at<T: Pod>(self, offset: usize) -> Option<T> {
        self.0.get(offset..)?.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    /// The bytes before the first NUL.
    pub fn name(self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// As the kernel keeps an interface's name.
    pub fn padded_name(self) -> [u8; libc::IFNAMSIZ] {
        let name = self.name();
        std::array::from_fn(|at| name.get(at).copied().unwrap_or(0))
    }

    pub fn text(self) -> String {
        crate::names::decoded(self.name())
    }

    pub fn address(self) -> Option<IpAddr> {
        match self.0.len() {
            4 => self.read::<[u8; 4]>().map(Into::into),
            16 => self.read::<[u8; 16]>().map(Into::into),
            _ => None,
        }
    }

    pub fn nested(self) -> io::Result<Attributes<'a>> {
        Attributes::new(self.0)
    }

    /// A fixed header, and the attributes after it.
    pub fn split<H: Pod>(self) -> io::Result<(H, Attributes<'a>)> {
        let header = self.read().ok_or_else(|| malformed("its header is cut short"))?;
        let rest = self.0.get(size_of::<H>().next_multiple_of(4)..).unwrap_or_default();
        Ok((header, Attributes::new(rest)?))
    }
}

pub(super) fn malformed(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("malformed netlink message: {why}"))
}
