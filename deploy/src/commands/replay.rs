use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use shunt_monitor::capture::Capture;
use shunt_monitor::{Interval, plot};

use super::intervals::Printer;
use crate::cli::Usage;
use crate::cli::monitor::Replay;
use crate::config::Config;
use crate::output::warn;
use crate::text::is_same_file;

const ROWS_SHOWN: usize = 20;

pub fn replay(arguments: Replay) -> Result<()> {
    let Replay { file, config, telemetry, svg, show, json } = arguments;
    let mut settings = config.as_deref().map(Config::read_monitor).transpose()?.unwrap_or_default();
    settings.telemetry = telemetry.telemetry.unwrap_or(settings.telemetry);
    if svg.iter().any(|svg| config.iter().chain([&file]).any(|input| is_same_file(svg, input))) {
        return Err(Usage("--svg names a file that is to be read".into()).into());
    }
    let cannot_read = || format!("cannot read {}", file.display());
    let (source, progress) = open(&file).with_context(cannot_read)?;
    let mut capture = Capture::open(progress.wrap_read(source)).with_context(cannot_read)?;
    let mut replay = shunt_host::Replay::new(settings)?;
    show.iter().try_for_each(|app| replay.monitor().rows(app, 0).map(drop))?;

    let (mut printer, mut drawn) = (Printer::new(json), Vec::new());
    // Returns whether there is a reason to go on.
    let mut tell = |intervals: Vec<Interval>| -> Result<bool> {
        for interval in intervals {
            progress.suspend(|| printer.print(&interval))?;
            drawn.extend(svg.is_some().then_some(interval));
        }
        Ok(!printer.is_closed || svg.is_some())
    };
    while let Some(frame) = capture.next_frame() {
        if !tell(replay.feed(frame)?)? {
            return Ok(());
        }
    }
    let last = replay.finish()?;
    let is_empty = last.is_none();
    tell(Vec::from_iter(last))?;
    progress.finish_and_clear();

    let mut warnings = capture.finish().with_context(cannot_read)?;
    warnings.extend(is_empty.then(|| "the capture has no packets".into()));
    if replay.steps_back > 0 {
        warnings
            .push(format!("its clock goes back by over a minute in {} places", replay.steps_back));
    }
    if replay.late > 0 {
        warnings
            .push(format!("{} packets are counted over an interval after their time", replay.late));
    }
    if replay.monitor().is_triggered() {
        warnings.push(
            "it ends while a condition holds; handshakes that were still open are not judged"
                .into(),
        );
    }
    warnings.iter().for_each(|warning| warn(warning));
    if let Some(app) = show {
        printer.print_rows(&replay.monitor().rows(&app, ROWS_SHOWN)?)?;
    }
    let Some(path) = svg else { return Ok(()) };
    fs::write(&path, plot::svg(&drawn)?).with_context(|| format!("cannot write {}", path.display()))
}

/// The bar shows only on a terminal.
fn open(path: &Path) -> Result<(Box<dyn Read + Send>, ProgressBar)> {
    let (source, size): (Box<dyn Read + Send>, _) = if path == Path::new("-") {
        (Box::new(io::stdin()), 0)
    } else {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        (Box::new(file), size)
    };
    let style = if size > 0 {
        "{wide_bar} {bytes} of {total_bytes}, {eta} left"
    } else {
        "{spinner} {bytes}"
    };
    Ok((source, ProgressBar::new(size).with_style(ProgressStyle::with_template(style)?)))
}
