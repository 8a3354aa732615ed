//! The stack seen from outside: packets and calls go in, packets and events come out.
#![cfg(test)]

mod answer;
mod conformance;
mod fuzz;
mod heap;
mod memory;
mod packet;
mod random;
mod robustness;
mod script;
mod simulation;
mod tap;

use shunt_tcp::Micros;

const MS: Micros = 1_000;
const SECOND: Micros = 1_000_000;
