//! A network namespace without a name, which ends with this process however that ends.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::traffic::Family;

#[derive(Clone)]
pub struct Namespace(Arc<File>);

impl Namespace {
    pub fn new() -> Result<Self> {
        on_own_thread(|| {
            // SAFETY: this unshares no descriptor table, only the network of a thread that ends.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.context("cannot make a namespace")?;
            Ok(Self(Arc::new(File::open("/proc/thread-self/ns/net")?)))
        })
    }

    /// What `ip` takes in place of a name.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    pub fn enter<T: Send>(&self, job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?;
            job()
        })
    }

    pub fn sysctl(&self, name: &str, value: u32) -> Result<()> {
        let path = format!("/proc/sys/net/{name}");
        self.enter(|| fs::write(&path, value.to_string()).with_context(|| path.clone()))
    }

    /// Writes below `/sys/class/net`. Only a sysfs that is mounted from a namespace shows its devices.
    pub fn sysfs(&self, path: &str, value: &str) -> Result<()> {
        let script = format!("mount -t sysfs sysfs /sys\necho {value} > /sys/class/net/{path}");
        self.feed("unshare", "--mount sh -e", &script).with_context(|| format!("setting {path}"))
    }

    /// How many packets Linux's own forwarding has passed.
    pub fn forwarded(&self, family: Family) -> Result<u64> {
        let file = if family == Family::Ipv4 { "snmp" } else { "snmp6" };
        let text =
            self.enter(|| Ok(fs::read_to_string(format!("/proc/thread-self/net/{file}"))?))?;
        let words = Vec::from_iter(text.split_whitespace());
        // One file has a line of names above its line of values; the other has pairs.
        let (name, distance) = match family {
            Family::Ipv4 => {
                ("ForwDatagrams", text.lines().take(1).flat_map(str::split_whitespace).count())
            }
            Family::Ipv6 => ("Ip6OutForwDatagrams", 1),
        };
        let value =
            words.iter().position(|&word| word == name).and_then(|at| words.get(at + distance));
        Ok(value.context("cannot understand /proc")?.parse()?)
    }

    pub fn forward(&self) -> Result<()> {
        self.sysctl("ipv6/conf/default/accept_dad", 0)?;
        self.sysctl("ipv6/conf/all/forwarding", 1)?;
        self.sysctl("ipv4/ip_forward", 1)?;
        // A new namespace inherits these from the machine.
        self.sysctl("ipv4/conf/all/rp_filter", 0)?;
        self.sysctl("ipv4/conf/default/rp_filter", 0)
    }

    /// A process in the namespace, which our Ctrl-C does not reach but our end does.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let namespace = self.0.clone();
        let mut command = Command::new(program);
        command.process_group(0).stdin(Stdio::null());
        // SAFETY: the closure makes two system calls and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
                Ok(set_parent_process_death_signal(Some(Signal::INT))?)
            });
        }
        command
    }

    /// Runs `program` with the words of `arguments`, and returns what it printed.
    pub fn run(&self, program: impl AsRef<OsStr>, arguments: &str) -> Result<String> {
        finish(self.command(program).args(arguments.split_whitespace()), "")
    }

    /// Runs `program` with `input` on its standard input.
    pub fn feed(&self, program: impl AsRef<OsStr>, arguments: &str, input: &str) -> Result<()> {
        finish(self.command(program).args(arguments.split_whitespace()), input).map(drop)
    }

    /// Runs `ip` commands, one on each line.
    pub fn ip(&self, lines: &str) -> Result<()> {
        self.feed("ip", "-batch -", lines)
    }
}

fn finish(command: &mut Command, input: &str) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("cannot run {name}"))?;
    let fed = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes())).transpose();
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr).trim());
    fed?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn on_own_thread<T: Send>(job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| scope.spawn(job).join()).map_err(|_| anyhow!("a thread panicked"))?
}
