//! A case's samples, summed up and held against its targets.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use super::Case;
use super::targets::Target;
use crate::contender::{Contender, Kind};
use crate::paths::MIN_FAST_SHARE;
use crate::summary::{Summary, verdict};
use crate::turns::ratio;

/// The ceiling, in times Linux, that a target which shrinks assumes.
const USUAL_CEILING: f64 = 5.0;

#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub case: Case,
    pub rows: Vec<Row>,
    targets: Vec<Judged>,
    /// shunt's fast path did the work, and reached each target.
    pub met: bool,
}

#[derive(Serialize)]
pub struct Row {
    pub contender: String,
    pub mpps: Summary,
    gigabits: f64,
    times_linux: Summary,
    pub share_of_ceiling: Summary,
    /// Of its packets, those that passed Linux's forwarding by.
    fast_share: Option<f64>,
}

#[derive(Serialize)]
struct Judged {
    /// shunt's rate over this one's.
    against: String,
    reached: Summary,
    least: f64,
    met: bool,
}

impl Outcome {
    /// `rates` has the packets a second of each contender, round by round.
    pub fn of(
        case: Case,
        contenders: &[Contender],
        rates: &[Vec<f64>],
        targets: &[Target],
    ) -> Result<Self> {
        let all = || contenders.iter().zip(rates);
        let of = |kind, case| {
            all().find(|(one, _)| (one.kind, one.case) == (kind, case)).map_or(&[][..], |one| one.1)
        };
        let (linux, ceiling) = (of(Kind::Linux, case), of(Kind::Ceiling, case));
        let (mut rows, mut is_fast) = (Vec::new(), true);
        for (contender, rates) in all() {
            let fast_share = contender.fast_share()?;
            is_fast &=
                !matches!(contender.kind, Kind::Shunt { .. }) || fast_share >= Some(MIN_FAST_SHARE);
            let mpps = Summary::of(rates.iter().map(|rate| rate / 1e6));
            rows.extend((contender.case == case).then(|| Row {
                contender: contender.kind.to_string(),
                mpps,
                gigabits: mpps.median * case.size.mean() * 8e-3,
                times_linux: ratio(rates, linux),
                share_of_ceiling: ratio(rates, ceiling),
                fast_share,
            }));
        }
        let judge = |&Target { least, kind, base, shrinks }: &Target| {
            let reached = ratio(of(Kind::SHUNT, case), of(kind, base.unwrap_or(case)));
            let room = if shrinks { ratio(ceiling, linux).median / USUAL_CEILING } else { 1.0 };
            let least = least * room.min(1.0);
            let against = base.map_or(kind.to_string(), |base| format!("{kind} as {base}"));
            Judged { against, reached, least, met: reached.median >= least }
        };
        let targets = Vec::from_iter(targets.iter().map(judge));
        Ok(Self { case, rows, met: is_fast && targets.iter().all(|target| target.met), targets })
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "  {:24}{:26}{:>9}{:>8}  {:22}of ceiling",
            "", "Mpps", "ns/packet", "Gbit/s", "x Linux"
        )?;
        for Row { contender, mpps, gigabits, times_linux, share_of_ceiling, fast_share } in
            &self.rows
        {
            let (cost, share) = (1e3 / mpps.median, share_of_ceiling.median * 100.0);
            let (mpps, times) = (mpps.to_three_digits(), times_linux.to_three_digits());
            write!(
                out,
                "  {contender:24}{mpps:26}{cost:9.0}{gigabits:8.2}  {times:22}{share:9.1}%"
            )?;
            match fast_share.filter(|&share| share < MIN_FAST_SHARE) {
                Some(share) => writeln!(out, "  ONLY {:.1}% WERE FAST", share * 100.0)?,
                None => writeln!(out)?,
            }
        }
        self.targets.iter().try_for_each(|Judged { against, reached, least, met }| {
            let reached = reached.to_three_digits();
            writeln!(out, "  shunt has {reached} x {against}; target {least:.2}: {}", verdict(*met))
        })
    }
}
