//! Segment by segment, against the RFCs and the API's promises.

mod calls;
mod closing;
mod cookies;
mod forgery;
mod opening;
mod receiving;
mod recovery;
mod sending;

use shunt_tcp::Micros;

use crate::MS;

/// Timers may be somewhat late, as those of a wheel are.
#[track_caller]
fn assert_near(times: &[Micros], expected: &[Micros]) {
    let is_near = |(&time, &due): (&Micros, &Micros)| {
        (due - due / 50..=due + due / 7 + 5 * MS).contains(&time)
    };
    assert!(
        times.len() == expected.len() && times.iter().zip(expected).all(is_near),
        "{times:?}, not {expected:?}"
    );
}
