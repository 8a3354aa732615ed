//! What an idle server takes, with no connection and with many.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::{RwLock, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use serde_json::{Value, json};

use super::client::Connection;
use super::site::{self, Site};
use super::{Scenario, meter};
use crate::interrupt;
use crate::summary::verdict;

const MOST_PERCENT: f64 = 1.0;
const MOST_MEGABYTES: f64 = 200.0;
/// For the last acknowledgements.
const SETTLING: Duration = Duration::from_millis(500);
const MOST_FOR_A_HOLDER: u64 = 10_000;
const SPARE_DESCRIPTORS: u64 = 100;
const FIRST_SOURCE: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 1);
const FIRST_PORT: u16 = 1024;
const ASKED_AGAIN_ONE_IN: usize = 100;

/// The percentage of a core, and the MB.
fn usage(site: &Site, span: Duration) -> Result<(f64, f64)> {
    interrupt::sleep(SETTLING)?;
    let ((), spent) = meter::during(&[site.pid()], || interrupt::sleep(span))?;
    Ok((spent.threads / spent.wall * 100.0, crate::usage::peak_memory(site.pid())?))
}

/// Each has had one answer, or the server would soon cut it off.
fn open(holder: u32, count: u32) -> Result<Vec<Connection>> {
    // SAFETY: this thread uses only the descriptors that it opens from here on, and hands none on.
    unsafe { unshare_unsafe(UnshareFlags::FILES) }?;
    let (source, page) = (Ipv4Addr::from_bits(FIRST_SOURCE.to_bits() + holder), site::file(false));
    let open = |port| {
        interrupt::sleep(Duration::ZERO)?;
        let mut connection = Connection::open(Some(SocketAddrV4::new(source, port)))?;
        connection.fetch(&page)?;
        Ok(connection)
    };
    (FIRST_PORT..).take(count as usize).map(open).collect()
}

/// All must be open still, and a sample must answer.
fn check(mut connections: Vec<Connection>) -> Result<()> {
    for connection in connections.iter_mut().step_by(ASKED_AGAIN_ONE_IN) {
        connection.fetch(&site::file(false)).context("an idle connection")?;
    }
    for Connection { stream, .. } in &connections {
        stream.set_nonblocking(true)?;
        let is_quiet = stream.peek(&mut [0]).is_err_and(|why| why.kind() == ErrorKind::WouldBlock);
        ensure!(is_quiet, "the server has ended an idle connection");
    }
    Ok(())
}

/// Runs `job` while `count` connections are open. The limit on descriptors is for each table, so
/// threads with tables of their own hold them, each with its own address.
fn holding<T>(count: u32, job: impl FnOnce() -> Result<T>) -> Result<T> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let room = maximum.unwrap_or(u64::MAX).saturating_sub(SPARE_DESCRIPTORS);
    let share = room.clamp(1, MOST_FOR_A_HOLDER) as u32;
    let gate = &RwLock::new(());
    thread::scope(|scope| {
        let shut = gate.write();
        let (opening, all_open) = mpsc::channel::<()>();
        let holders = Vec::from_iter((0..count.div_ceil(share)).map(|holder| {
            let opening = opening.clone();
            scope.spawn(move || {
                let connections = open(holder, share.min(count - holder * share));
                drop(opening);
                drop(gate.read());
                check(connections?)
            })
        }));
        drop(opening);
        // Nothing is sent: this returns when the last sender is gone.
        let _ = all_open.recv();
        let outcome = job();
        drop(shut);
        for holder in holders {
            holder.join().map_err(|_| anyhow!("a thread has panicked"))??;
        }
        outcome
    })
}

pub fn measure(connections: u32, span: Duration) -> Result<Value> {
    let site = Site::shunt("shunt", &[])?;
    site.link.client.ip(&format!("address add {FIRST_SOURCE}/16 dev lo"))?;
    let empty = usage(&site, span)?;
    let full = site.link.as_client(|| holding(connections, || usage(&site, span)))?;

    println!("An idle server, over {} s", span.as_secs());
    let (mut rows, mut met) = (Vec::new(), true);
    for (count, (percent, megabytes)) in [(0, empty), (connections, full)] {
        println!("  {count:7} connections: {percent:.3}% of a core, {megabytes:.1} MB");
        met &= percent < MOST_PERCENT && megabytes < MOST_MEGABYTES;
        rows.push(json!({ "connections": count, "cpu_percent": percent, "megabytes": megabytes }));
    }
    println!("  target: under {MOST_PERCENT}% and {MOST_MEGABYTES} MB: {}\n", verdict(met));
    Ok(json!({ "scenario": Scenario::Idle, "rows": rows, "met": met }))
}
