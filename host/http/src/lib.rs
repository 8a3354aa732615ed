//! An HTTP/1.1 server on shunt's TCP (RFC 9110 and 9112): GET and HEAD, keep-alive and pipelining.
//!
//! A [`Server`] turns the events of one stack into calls of a [`Handler`]. [`Files`] is the handler
//! that serves a folder.

mod connection;
mod date;
mod deadlines;
mod exchange;
mod files;
mod ledger;
mod limits;
mod outgoing;
mod request;
mod response;
mod server;
mod status;

pub use files::Files;
pub use limits::Limits;
pub use request::Request;
pub use response::Response;
pub use server::Server;
pub use shunt_tcp::Micros;
pub use status::Status;

const SECOND: Micros = 1_000_000;

/// Answers GET and HEAD. The server leaves out the body for HEAD, and refuses other methods itself.
pub trait Handler {
    fn respond(&mut self, request: &Request<'_>, now: Micros) -> Response;
}
