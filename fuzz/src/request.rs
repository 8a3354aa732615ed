//! Bytes from a client against the HTTP server.
#![no_main]

#[path = "../../host/http/tests/http/answers.rs"]
mod answers;
#[path = "../../host/http/tests/http/fuzz.rs"]
mod fuzz;
#[path = "../../host/http/tests/http/net.rs"]
mod net;
#[path = "../../host/http/tests/http/site.rs"]
mod site;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz::play(bytes));
