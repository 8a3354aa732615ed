//! The functions of `shunt/tcp.h`.

mod device;
mod options;
mod queue;
mod socket;

/// Where a function puts its result.
type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;
