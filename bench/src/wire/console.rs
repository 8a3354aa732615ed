//! A program that takes orders on its standard input, and ends when that is closed.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, bail};

use crate::interrupt;

const PATIENCE: Duration = Duration::from_secs(90);
const TIME_TO_END: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);
const SHOWN_LINES: usize = 12;

pub struct Console {
    name: String,
    child: Child,
    lines: Receiver<String>,
}

impl Console {
    pub fn start(name: &str, mut command: Command) -> Result<Self> {
        let (output, writer) = io::pipe()?;
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
        let program = command.get_program().display().to_string();
        let child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Ok(Self { name: name.into(), child, lines })
    }

    /// Returns what it says before `mark`, and what follows that on the same line.
    pub fn ask(&mut self, order: &str, mark: &str) -> Result<(String, String)> {
        // If it has ended, its last words say more than a broken pipe.
        let _ = self.child.stdin.as_mut().map(|input| writeln!(input, "{order}"));
        let (mut said, deadline) = (Vec::new(), Instant::now() + PATIENCE);
        let problem = loop {
            match self.lines.recv_timeout(POLL) {
                Ok(line) => match line.split_once(mark) {
                    Some((_, rest)) => return Ok((said.join("\n"), rest.trim().into())),
                    None => said.push(line),
                },
                Err(RecvTimeoutError::Disconnected) => break "ended",
                Err(_) if Instant::now() > deadline => break "does not answer",
                Err(_) => interrupt::sleep(Duration::ZERO)?,
            }
        };
        said.retain(|line| !line.trim().is_empty());
        let last = said[said.len().saturating_sub(SHOWN_LINES)..].join("\n");
        bail!("{} {problem}:\n{}", self.name, last.replace('\x1b', ""))
    }

    /// For a shell: runs `script` until a command fails, and returns what it printed.
    pub fn run(&mut self, script: &str) -> Result<String> {
        let order = format!("(set -e\n{script}\n) </dev/null 2>&1; printf '\\n@@ %s\\n' $?");
        match self.ask(&order, "@@")? {
            (said, status) if status == "0" => Ok(said.trim().into()),
            (said, _) => bail!("on {}: {}", self.name, said.trim()),
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let deadline = Instant::now() + TIME_TO_END;
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(POLL);
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
