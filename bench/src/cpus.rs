//! Which processors the loops run on, and which are left for everything else.

use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Those that this process was given, the last first.
static GIVEN: OnceLock<Vec<usize>> = OnceLock::new();

/// Keeps the last CPU for the loop, and moves this process and its children to the others.
pub fn leave_loop_cpu() -> Result<()> {
    let mut cpus = sched_getaffinity(None)?;
    let given = (0..CpuSet::MAX_CPU).rev().filter(|&cpu| cpus.is_set(cpu)).collect();
    if let [last, _, ..] = GIVEN.get_or_init(|| given)[..] {
        cpus.unset(last);
    }
    Ok(sched_setaffinity(None, &cpus)?)
}

pub fn given() -> &'static [usize] {
    GIVEN.get().map_or(&[0], Vec::as_slice)
}

pub fn loop_cpu() -> usize {
    given()[0]
}

/// One for each of `count` loops. XDP sends on a veth's queue `cpu % count`, so those must differ.
pub fn for_loops(count: u32) -> Result<&'static [usize]> {
    let count = count as usize;
    let cpus = given().get(..count).with_context(|| format!("there are not {count} cores"))?;
    ensure!(cpus[0] - cpus[count - 1] < count, "the last {count} CPUs are not numbered in a row");
    Ok(cpus)
}

/// `None` is the calling thread.
pub fn pin(thread: Option<Pid>, cpu: usize) -> Result<()> {
    let mut cpus = CpuSet::new();
    cpus.set(cpu);
    Ok(sched_setaffinity(thread, &cpus)?)
}

/// As sysfs takes it.
pub fn mask(cpu: usize) -> String {
    format!("{:x}{}", 1u32 << (cpu % 32), ",00000000".repeat(cpu / 32))
}
