//! Netlink sockets and messages.
//!
//! Attributes are read in place and by number. Typed decoders drop or refuse attributes that they
//! do not know, which an allow-list must see, and allocate for each of a million routes.

#[cfg(test)]
pub mod arbitrary;
mod attributes;
pub mod generic;
pub mod headers;
mod request;
mod socket;

pub use attributes::{Attributes, Value};
pub use request::Request;
pub use socket::{Drained, Message, Socket, errno};
