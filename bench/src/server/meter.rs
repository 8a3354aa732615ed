//! The server's processor time, taken in two ways.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::cpus;

/// In seconds.
#[derive(Debug, Clone, Copy)]
pub struct Spent {
    pub wall: f64,
    /// While the server's core was neither idle nor taken by a hypervisor, in steps of 10 ms.
    pub core: f64,
    /// By the scheduler's clock. It lacks the interrupts that come while the core is idle.
    pub threads: f64,
}

impl Spent {
    /// Where the two differ, the doubt goes against the server.
    pub fn processor(self) -> f64 {
        self.core.max(self.threads)
    }
}

/// Runs `job`, and meters the server's core and all threads of `processes` meanwhile.
pub fn during<T>(processes: &[u32], job: impl FnOnce() -> Result<T>) -> Result<(T, Spent)> {
    let (ran, rested, began) = (run_time(processes)?, rest_time()?, Instant::now());
    let outcome = job()?;
    let wall = began.elapsed().as_secs_f64();
    let core = wall - (rest_time()? - rested);
    Ok((outcome, Spent { wall, core, threads: run_time(processes)? - ran }))
}

fn run_time(processes: &[u32]) -> Result<f64> {
    let mut nanoseconds = 0;
    for process in processes {
        for thread in fs::read_dir(format!("/proc/{process}/task"))? {
            let line = fs::read_to_string(thread?.path().join("schedstat"))?;
            nanoseconds += line.split(' ').next().unwrap_or_default().parse::<u64>()?;
        }
    }
    Ok(nanoseconds as f64 / 1e9)
}

/// A tickless kernel times idleness exactly, where it only samples the other states.
fn rest_time() -> Result<f64> {
    let (stat, name) = (fs::read_to_string("/proc/stat")?, format!("cpu{} ", cpus::loop_cpu()));
    let line = stat.lines().find_map(|line| line.strip_prefix(&name));
    let ticks = line.unwrap_or_default().split(' ').map_while(|field| field.parse::<u64>().ok());
    let [_, _, _, idle, iowait, _, _, steal] =
        *Vec::from_iter(ticks).first_chunk().context("cannot understand /proc/stat")?;
    Ok((idle + iowait + steal) as f64 / rustix::param::clock_ticks_per_second() as f64)
}
