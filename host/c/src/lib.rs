//! libshunt.so. The headers in `include/shunt` say what each function does and what it asks of its
//! caller. A pointer to one value is taken as an `Option`, so that null cannot go unchecked.

mod address;
mod buffer;
mod error;
mod host;
mod log;
mod tcp;

/// Where a function puts its result.
type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;
