//! `shunt serve`: an HTTP server on each of an interface's queues.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use shunt_host::Error;
use shunt_http::{Files, Limits, Server};
use shunt_transport::{Counts, Device, Options, Queue, Socket};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::info;

use crate::cli::serve::Serve;
use crate::output::{counted, grouped, printable, report, start_log};

const BACKLOG: usize = 4096;

#[derive(Default, Serialize)]
struct QueueCounts {
    requests: u64,
    connections: u64,
    segments_in: u64,
    segments_out: u64,
    retransmitted: u64,
    bad_segments: u64,
    cookies_sent: u64,
    overflows: u64,
    evicted: u64,
}

#[derive(Serialize)]
struct Summary {
    #[serde(flatten)]
    steering: Counts,
    queues: Vec<QueueCounts>,
}

pub fn serve(arguments: &Serve) -> Result<()> {
    start_log();
    let files = || {
        Files::open(&arguments.folder)
            .with_context(|| format!("cannot serve {}", arguments.folder.display()))
    };
    files()?;
    shunt_host::probe::require_privileges()?;
    // Each large file on its way takes a descriptor; without more, some clients get a 503.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit { current: getrlimit(Resource::Nofile).maximum, ..getrlimit(Resource::Nofile) },
    );
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    let &Serve { filter, busy_poll, skip_firewall, .. } = arguments;
    let device = &Device::open(
        &arguments.dev,
        Options { filter, busy_poll, skip_firewall, ..Default::default() },
    )?;
    let mut addresses = addresses(device, arguments)?;
    let is_ending = &AtomicBool::new(false);

    let queues = thread::scope(|scope| {
        let (mut workers, mut is_zero_copy) = (Vec::new(), true);
        // One after the other, so that the first can pick the ports that are left open.
        for index in 0..device.queues() {
            let (ready, readiness) = mpsc::channel();
            let (wanted, on_failure) = (addresses.clone(), signals.handle());
            workers.push(scope.spawn(move || {
                let work = || {
                    let mut queue = device.queue(index)?;
                    let listeners = wanted
                        .into_iter()
                        .map(|address| queue.listen(address, BACKLOG))
                        .collect::<Result<Vec<_>, _>>()?;
                    let taken = listeners
                        .iter()
                        .map(|&listener| queue.local_address(listener))
                        .collect::<Result<_, _>>()?;
                    let files = files()?;
                    ready.send((taken, queue.is_zero_copy()))?;
                    run(queue, listeners, files, is_ending)
                };
                work().inspect_err(|_| on_failure.close())
            }));
            let Ok((taken, has_zero_copy)) = readiness.recv() else { break };
            (addresses, is_zero_copy) = (taken, is_zero_copy && has_zero_copy);
        }
        if !signals.is_closed() {
            announce(arguments, device, &addresses, is_zero_copy);
            signals.forever().next();
        }
        is_ending.store(true, Ordering::SeqCst);
        device.wake();
        let join = |worker: thread::ScopedJoinHandle<'_, _>| {
            worker.join().map_err(|_| anyhow!("a queue's thread has panicked"))?
        };
        workers.into_iter().map(join).collect::<Result<Vec<_>>>()
    })?;
    report(arguments.format, &Summary { steering: device.counts()?, queues }, describe)
}

fn addresses(device: &Device, arguments: &Serve) -> Result<Vec<SocketAddr>> {
    let (own, mut all) = (device.addresses()?, Vec::new());
    for wanted in &arguments.listen {
        let mut found = vec![wanted.ip()];
        if wanted.ip().is_unspecified() {
            found = own.iter().copied().filter(|ip| ip.is_ipv4() == wanted.is_ipv4()).collect();
        }
        let name = &arguments.dev;
        ensure!(
            !found.is_empty(),
            Error::remediable(
                format!("{name} has no address for {wanted}"),
                format!("ip address add ADDRESS dev {}", shunt_host::in_shell(name))
            )
        );
        all.extend(found.into_iter().map(|ip| SocketAddr::new(ip, wanted.port())));
    }
    all.sort_unstable();
    all.dedup();
    Ok(all)
}

fn announce(arguments: &Serve, device: &Device, addresses: &[SocketAddr], is_zero_copy: bool) {
    let urls =
        Vec::from_iter(addresses.iter().map(|address| format!("http://{address}/"))).join(" and ");
    let queues = counted(device.queues() as usize, "queue");
    let mode = if is_zero_copy { "zero-copy" } else { "copy mode" };
    let place = if device.is_alone() { "alone" } else { "in the daemon's pipeline" };
    let line = format!(
        "serving {} at {urls} on {}: {queues}, {mode}, {place}; Ctrl-C stops",
        arguments.folder.display(),
        arguments.dev
    );
    info!("{}", printable(&line));
}

fn run(
    mut queue: Queue,
    listeners: Vec<Socket>,
    files: Files,
    is_ending: &AtomicBool,
) -> Result<QueueCounts> {
    let mut server = Server::new(listeners[0], files, Limits::default());
    listeners[1..].iter().for_each(|&listener| server.add_listener(listener));
    while !is_ending.load(Ordering::SeqCst) {
        let until = server.turn(&mut queue);
        queue.wait(until)?;
    }
    let stats = queue.stats();
    Ok(QueueCounts {
        requests: server.requests(),
        connections: stats.accepted,
        segments_in: stats.segments_in,
        segments_out: stats.segments_out,
        retransmitted: stats.retransmitted,
        bad_segments: stats.bad_segments,
        cookies_sent: stats.cookies_sent,
        overflows: stats.overflows,
        evicted: stats.evicted,
    })
}

fn describe(Summary { steering, queues }: &Summary) -> Vec<String> {
    let total = |count: fn(&QueueCounts) -> u64| grouped(queues.iter().map(count).sum());
    vec![
        format!(
            "requests {}, connections {}",
            total(|queue| queue.requests),
            total(|queue| queue.connections)
        ),
        format!(
            "segments in {}, out {}, sent again {}",
            total(|queue| queue.segments_in),
            total(|queue| queue.segments_out),
            total(|queue| queue.retransmitted)
        ),
        format!(
            "SYNs that the firewall did not admit {}, packets filtered {}",
            grouped(steering.refused),
            grouped(steering.filtered)
        ),
    ]
}
