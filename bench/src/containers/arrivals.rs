//! How long after a new pod's link is up its packets take the fast path.

use std::fs;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::cluster::{Cluster, Pod};
use crate::interrupt;

const PATIENCE: Duration = Duration::from_secs(5);

/// In milliseconds, for each of `count` pods that join the first node and stay.
pub fn measure(count: u8) -> Result<Vec<f64>> {
    let mut cluster = Cluster::new()?;
    let sink = cluster.add_pod(0, 2)?;
    cluster.accelerate()?;
    let echo = socket(&sink)?;
    // shunt hands a packet straight to the sink's own end, so its port does not count that.
    let sent_by_linux = || {
        let table =
            cluster.nodes[0].enter(|| Ok(fs::read_to_string("/proc/thread-self/net/dev")?))?;
        let row =
            table.lines().find_map(|line| line.trim().strip_prefix(&format!("{}:", sink.port)));
        row.and_then(|row| row.split_whitespace().nth(9))
            .map(String::from)
            .context("the sink has no port")
    };
    let (mut pods, mut times) = (Vec::new(), Vec::new());
    for host in (3..=u8::MAX).take(count.into()) {
        let pod = cluster.add_pod(0, host)?;
        let (began, sender) = (Instant::now(), socket(&pod)?);
        loop {
            let before = sent_by_linux()?;
            sender.send_to(b"?", echo.local_addr()?)?;
            echo.send_to(b"!", echo.recv_from(&mut [0]).context("a packet was lost")?.1)?;
            sender.recv(&mut [0]).context("an answer was lost")?;
            if sent_by_linux()? == before {
                break;
            }
            ensure!(began.elapsed() < PATIENCE, "{} was never accelerated", pod.port);
            interrupt::sleep(Duration::from_millis(2))?;
        }
        times.push(began.elapsed().as_secs_f64() * 1e3);
        pods.push(pod);
    }
    Ok(times)
}

fn socket(pod: &Pod) -> Result<UdpSocket> {
    let socket = pod.namespace.enter(|| Ok(UdpSocket::bind((pod.address, 0))?))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    Ok(socket)
}
