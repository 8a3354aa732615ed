//! `shunt capture`: the fast path's packets, as lines or as pcapng.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::time::{ClockId, clock_gettime};
use shunt_host::Plan;
use shunt_host::capture::{Capture, Captured, Fate, Whereabouts};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::pcapng::Pcapng;
use crate::cli::{self, Usage};
use crate::control::{Request, has_hung_up};
use crate::daemon::on_signals;
use crate::output::{counted, json_line, printable, warn};
use crate::summary::summary;

const BATCH: usize = 1024;

enum Sink {
    Lines(BufWriter<io::Stdout>, cli::Format),
    Pcapng(Pcapng<BufWriter<Box<dyn Write>>>),
}

/// By ifindex.
struct Names(BTreeMap<u32, String>);

pub fn capture(arguments: &cli::Capture) -> Result<()> {
    let filter = arguments.filter.join(" ").parse().map_err(Usage)?;
    if arguments.write.as_deref() == Some(Path::new("-")) && io::stdout().is_terminal() {
        bail!(Usage("pcapng is not for a terminal: pipe it, or name a file".into()));
    }
    let ended = on_signals(&[SIGINT, SIGTERM])?;
    let daemon = super::daemon()?;
    let whereabouts: Whereabouts =
        daemon.call(Request::Capture { filter, takes_slow: arguments.slow })?;
    let (capture, mut sink) = (Capture::open(&whereabouts)?, Sink::open(arguments)?);
    let mut names = Names::read()?;
    let monotonic = Duration::try_from(clock_gettime(ClockId::Monotonic))?;
    let boot = SystemTime::UNIX_EPOCH.elapsed()?.saturating_sub(monotonic);
    eprintln!("capturing; Ctrl-C ends it");

    let (most, mut count, mut is_ending) = (arguments.count.unwrap_or(usize::MAX), 0, false);
    while count < most && !is_ending {
        let mut fds = [capture.as_fd(), ended.as_fd(), daemon.as_fd()]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let _ = poll(&mut fds, None);
        is_ending = fds[1..].iter().any(|fd| !fd.revents().is_empty());
        // At the end, all that the ring can have held.
        let packets = capture.take((most - count).min(if is_ending { 256 * BATCH } else { BATCH }));
        count += packets.len();
        match sink.write(&packets, boot, &mut names) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            other => other.context("cannot write the capture")?,
        }
    }
    eprintln!("{}, and {} lost", counted(count, "packet"), capture.lost()?);
    if has_hung_up(&daemon) {
        warn("the daemon has ended, or has read its settings again");
    }
    Ok(())
}

impl Names {
    fn read() -> Result<Self> {
        let plan: Plan = super::daemon()?.call(Request::Plan)?;
        Ok(Self(plan.interfaces.into_iter().map(|one| (one.ifindex, one.name)).collect()))
    }

    fn of(&mut self, ifindex: u32) -> String {
        if !self.0.contains_key(&ifindex) {
            self.0.extend(Self::read().into_iter().flat_map(|names| names.0));
        }
        self.0.entry(ifindex).or_insert_with(|| format!("if{ifindex}")).clone()
    }
}

impl Sink {
    fn open(arguments: &cli::Capture) -> Result<Self> {
        let Some(path) = &arguments.write else {
            return Ok(Self::Lines(BufWriter::new(io::stdout()), arguments.format));
        };
        let open = || {
            let file: Box<dyn Write> = if path == Path::new("-") {
                Box::new(io::stdout())
            } else {
                Box::new(
                    File::options()
                        .create(true)
                        .write(true)
                        .truncate(true)
                        .mode(0o600)
                        .open(path)?,
                )
            };
            Pcapng::new(BufWriter::new(file))
        };
        open().map(Self::Pcapng).with_context(|| format!("cannot write {}", path.display()))
    }

    /// `boot` is when the monotonic clock began.
    fn write(&mut self, packets: &[Captured], boot: Duration, names: &mut Names) -> io::Result<()> {
        for Captured { time, arrived, fate } in packets {
            let (time, ingress) = (boot + *time, names.of(arrived.ifindex));
            let left = if let Fate::Forwarded(left) = fate {
                Some((names.of(left.ifindex), left))
            } else {
                None
            };
            let (word, reason) = match fate {
                Fate::Forwarded(_) => ("forwarded", None),
                Fate::Dropped => ("dropped", None),
                Fate::Consumed => ("consumed", None),
                Fate::Served => ("served", None),
                Fate::Linux(reason) => ("linux", Some(reason)),
            };
            let egress = left.as_ref().map(|(name, _)| name);
            let verdict = match (egress, reason) {
                (Some(egress), _) => format!("forwarded to {egress}"),
                (_, Some(reason)) => format!("left to Linux: {reason}"),
                _ => word.into(),
            };
            match self {
                Self::Pcapng(file) => {
                    file.write(&ingress, arrived, time, false, &verdict)?;
                    let comment = format!("forwarded from {ingress}");
                    left.iter().try_for_each(|(name, frame)| {
                        file.write(name, frame, time, true, &comment)
                    })?;
                }
                Self::Lines(out, format) if format.json => {
                    let line = serde_json::json!({
                        "time": time.as_secs_f64(),
                        "interface": ingress,
                        "frame": hex::encode(&arrived.bytes),
                        "length": arrived.length,
                        "fate": word,
                        "reason": reason,
                        "egress": egress,
                        "egress_frame": left.as_ref().map(|(_, frame)| hex::encode(&frame.bytes)),
                    });
                    writeln!(out, "{}", printable(&json_line(&line)?))?;
                }
                Self::Lines(out, _) => {
                    let (time, what) = (
                        super::intervals::local(time.as_secs_f64(), "%T%.3f"),
                        summary(&arrived.bytes),
                    );
                    let after =
                        left.map(|(_, frame)| summary(&frame.bytes)).filter(|after| *after != what);
                    let after = after.map(|after| format!(" as {after}")).unwrap_or_default();
                    let line = format!(
                        "{time} {ingress} {what}, {} bytes: {verdict}{after}",
                        arrived.length
                    );
                    writeln!(out, "{}", printable(&line))?;
                }
            }
        }
        match self {
            Self::Lines(out, _) => out.flush(),
            Self::Pcapng(file) => file.flush(),
        }
    }
}
