//! The functions of `shunt/tcp.h`.

mod device;
mod options;
mod queue;
mod socket;
