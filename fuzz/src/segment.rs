//! Packets, calls and time steps against two TCP stacks.
#![no_main]

#[path = "../../host/tcp/tests/tcp/fuzz.rs"]
mod fuzz;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../host/tcp/tests/tcp/packet.rs"]
mod packet;
#[path = "../../host/tcp/tests/tcp/tap.rs"]
mod tap;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fuzz::play(bytes);
});
