//! The fuzz target, on seeded random input. `PROPTEST_CASES` sets how many.

use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::any;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::fuzz::play;

#[test]
fn no_story_breaks_the_stack() {
    let mut config =
        Config { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = 3000;
    }
    let (cases, connected) = (config.cases, Cell::new(0));
    let result = TestRunner::new(config).run(&vec(any::<u8>(), 0..2000), |bytes| {
        connected.set(connected.get() + u32::from(play(&bytes) > 0));
        Ok(())
    });
    result.unwrap();
    assert!(connected.get() > cases / 3, "only {connected:?} stories had a connection");
}
