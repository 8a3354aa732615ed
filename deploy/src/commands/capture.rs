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
use shunt_host::capture::{Capture, Captured, Fate, Frame, Whereabouts};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::pcapng::Pcapng;
use crate::cli::{self, Usage};
use crate::control::{Request, has_hung_up};
use crate::output::{counted, json_line, printable, warn};
use crate::signals::on_signals;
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
            let ingress = names.of(arrived.ifindex);
            let left = match fate {
                Fate::Forwarded(left) => Some((names.of(left.ifindex), left)),
                _ => None,
            };
            let packet = Named { time: boot + *time, ingress, arrived, left, fate };
            match self {
                Self::Pcapng(file) => packet.save(file)?,
                Self::Lines(out, format) => {
                    let line = if format.json { packet.json()? } else { packet.describe() };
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

/// A packet with its time since 1970, and the names of its interfaces.
struct Named<'a> {
    time: Duration,
    ingress: String,
    arrived: &'a Frame,
    left: Option<(String, &'a Frame)>,
    fate: &'a Fate,
}

impl Named<'_> {
    fn word(&self) -> &'static str {
        match self.fate {
            Fate::Forwarded(_) => "forwarded",
            Fate::Dropped => "dropped",
            Fate::Consumed => "consumed",
            Fate::Served => "served",
            Fate::Linux(_) => "linux",
        }
    }

    fn verdict(&self) -> String {
        match (&self.left, self.fate) {
            (Some((egress, _)), _) => format!("forwarded to {egress}"),
            (_, Fate::Linux(reason)) => format!("left to Linux: {reason}"),
            _ => self.word().into(),
        }
    }

    fn save(&self, file: &mut Pcapng<impl Write>) -> io::Result<()> {
        file.write(&self.ingress, self.arrived, self.time, false, &self.verdict())?;
        let Some((egress, frame)) = &self.left else { return Ok(()) };
        file.write(egress, frame, self.time, true, &format!("forwarded from {}", self.ingress))
    }

    fn json(&self) -> serde_json::Result<String> {
        let reason = if let Fate::Linux(reason) = self.fate { Some(reason) } else { None };
        json_line(&serde_json::json!({
            "time": self.time.as_secs_f64(),
            "interface": self.ingress,
            "frame": hex::encode(&self.arrived.bytes),
            "length": self.arrived.length,
            "fate": self.word(),
            "reason": reason,
            "egress": self.left.as_ref().map(|(name, _)| name),
            "egress_frame": self.left.as_ref().map(|(_, frame)| hex::encode(&frame.bytes)),
        }))
    }

    fn describe(&self) -> String {
        let Self { ingress, arrived: Frame { bytes, length, .. }, .. } = self;
        let time = crate::output::local(self.time.as_secs_f64(), "%T%.3f");
        let (what, verdict) = (summary(bytes), self.verdict());
        let after = self.left.as_ref().map(|(_, frame)| summary(&frame.bytes));
        let after = after.filter(|after| *after != what).map(|after| format!(" as {after}"));
        format!("{time} {ingress} {what}, {length} bytes: {verdict}{}", after.unwrap_or_default())
    }
}
