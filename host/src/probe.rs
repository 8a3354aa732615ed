//! What this process and this kernel can do. `shunt doctor` and the start of every other command
//! ask the same questions.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use libbpf_rs::btf::Btf;
use libbpf_rs::btf::types::Func;
use rustix::process::Pid;
use rustix::thread::{CapabilitySet, capabilities};
use rustix::time::{ClockId, clock_getres};
use serde::Serialize;

use crate::deploy::Pipeline;
use crate::error::Doing;
use crate::introspect::Watcher;
use crate::placement::Attach;
use crate::{Error, Family, Graph, Options, Plan, Result, abi, engine, sockopt};

/// The kernel's properties that programs are specialised for.
pub(crate) struct Kernel {
    /// It has `bpf_rdonly_cast` and `bpf_cast_to_kern_ctx`.
    pub casts: bool,
    /// It has BTF for conntrack, and so the kfuncs. Not known while that module is not loaded.
    pub conntrack: bool,
    pub hz: u64,
    pub cpus: u32,
}

/// Jiffies in a second.
pub(crate) fn hz() -> u64 {
    static HZ: LazyLock<u64> = LazyLock::new(|| {
        // The coarse clock advances by one jiffy.
        let jiffy = Duration::try_from(clock_getres(ClockId::MonotonicCoarse)).unwrap_or_default();
        (1.0 / jiffy.as_secs_f64()).round().clamp(10.0, 10_000.0) as u64
    });
    *HZ
}

pub fn require_privileges() -> Result<()> {
    let held = capabilities(None).doing("read this process's capabilities")?.effective;
    let needed =
        [(CapabilitySet::NET_ADMIN, "CAP_NET_ADMIN"), (CapabilitySet::SYS_ADMIN, "CAP_SYS_ADMIN")];
    let missing: Vec<&str> = needed.iter().filter(|n| !held.contains(n.0)).map(|n| n.1).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::remediable(
        format!(
            "this process lacks the privilege to manage BPF programs: {}",
            missing.join(" and ")
        ),
        "run it as root, for example with sudo",
    ))
}

/// Identifies the caller's network namespace until the machine restarts.
pub fn namespace_cookie() -> Result<u64> {
    let socket = UnixDatagram::unbound().doing("open a socket")?;
    let mut cookie = [0; 8];
    sockopt::get(socket.as_fd(), libc::SOL_SOCKET, libc::SO_NETNS_COOKIE, &mut cookie)
        .doing("identify the network namespace (shunt needs Linux 6.1)")?;
    Ok(u64::from_ne_bytes(cookie))
}

/// The process at the other end of a Unix socket, unless it is in another PID namespace.
pub fn peer_pid(socket: BorrowedFd<'_>) -> Option<Pid> {
    let mut pid_uid_gid = [0i32; 3];
    let buffer = bytemuck::bytes_of_mut(&mut pid_uid_gid);
    sockopt::get(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, buffer).ok()?;
    Pid::from_raw(pid_uid_gid[0])
}

impl Kernel {
    pub fn probe() -> Result<Self> {
        require_privileges()?;
        // libbpf would print its own complaint.
        libbpf_rs::set_print(None);
        let btf = Btf::from_vmlinux().map_err(|_| {
            Error::remediable(
                "this kernel has no BTF: /sys/kernel/btf/vmlinux cannot be read",
                "mount /sys, or boot a kernel built with CONFIG_DEBUG_INFO_BTF=y",
            )
        })?;
        let has = |name| btf.type_by_name::<Func<'_>>(name).is_some();
        let cpus = libbpf_rs::num_possible_cpus().map_err(std::io::Error::other);
        Ok(Self {
            casts: has("bpf_rdonly_cast") && has("bpf_cast_to_kern_ctx"),
            conntrack: has("bpf_xdp_ct_lookup")
                || Path::new("/sys/kernel/btf/nf_conntrack").exists(),
            hz: hz(),
            cpus: cpus.doing("count the CPUs")? as u32,
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    /// shunt runs, but does or guarantees less.
    Limited,
    Failed,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub subject: String,
    pub grade: Grade,
    pub detail: String,
    pub remedy: Option<String>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(
        &mut self,
        subject: &str,
        grade: Grade,
        detail: impl Into<String>,
        remedy: Option<String>,
    ) {
        self.0.push(Finding { subject: subject.into(), grade, detail: detail.into(), remedy });
    }

    fn either(&mut self, subject: &str, good: bool, [ok, limited]: [&str; 2]) {
        let (grade, detail) = if good { (Grade::Ok, ok) } else { (Grade::Limited, limited) };
        self.add(subject, grade, detail, None);
    }

    fn require<T>(&mut self, subject: &str, ok: &str, outcome: Result<T>) -> Option<T> {
        match &outcome {
            Ok(_) => self.add(subject, Grade::Ok, ok, None),
            Err(Error::Remediable { problem, remedy, .. }) => {
                self.add(subject, Grade::Failed, problem, Some(remedy.clone()));
            }
            Err(error) => self.add(subject, Grade::Failed, error.to_string(), None),
        }
        outcome.ok()
    }
}

/// Tries everything short of attaching. The findings end at the first that failed.
pub fn examine() -> Vec<Finding> {
    let mut findings = Findings::default();
    examine_into(&mut findings);
    findings.0
}

fn examine_into(findings: &mut Findings) -> Option<()> {
    findings.require("privileges", "CAP_NET_ADMIN and CAP_SYS_ADMIN", require_privileges())?;
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let kernel =
        findings.require("kernel", &format!("Linux {release}, with BTF"), Kernel::probe())?;
    let read = engine::read_once(&kernel).and_then(|watcher| Ok((watcher.survey()?, watcher)));
    let (survey, watcher) = findings.require("configuration", "all of it can be read", read)?;
    let loaded = Pipeline::new(&kernel, &survey, &Options::default())
        .and_then(|mut pipeline| pipeline.load_samples());
    findings.require("programs", "the verifier accepts them, fused and split", loaded)?;
    examine_guarantees(findings, &kernel, &survey, &watcher);
    examine_interfaces(findings, &Graph::build(&watcher.snapshot));
    Some(())
}

fn examine_guarantees(
    findings: &mut Findings,
    kernel: &Kernel,
    survey: &abi::survey,
    watcher: &Watcher,
) {
    findings.either(
        "generation guard",
        survey.generation_mask == u32::MAX || survey.generation_address == 0,
        [
            "no packet crosses under old nftables rules, even with the daemon stopped",
            "this kernel shows one bit of the generation: with the daemon stopped, a second \
             commit lets packets cross until the lease ends",
        ],
    );
    findings.either(
        "multipath",
        !watcher.snapshot.helper_skews_multipath,
        [
            "bpf_fib_lookup spreads flows over next hops",
            "bpf_fib_lookup was not seen to spread IPv4 flows, so IPv4 ECMP stays with Linux",
        ],
    );
    findings.either(
        "shortcuts",
        kernel.casts,
        [
            "XDP forwards most IPv4 packets with one lookup",
            "this kernel lacks bpf_rdonly_cast, so every packet goes through every stage",
        ],
    );
    let mut hooks = Family::ALL.iter().flat_map(|&family| &watcher.snapshot.firewall.hooks[family]);
    if hooks.any(|hook| hook.function.ends_with("conntrack_in")) {
        findings.either(
            "conntrack",
            kernel.conntrack,
            [
                "XDP can look connections up",
                "nf_conntrack has no BTF, so tracked connections stay with Linux",
            ],
        );
    }
    if watcher.snapshot.links.iter().any(|link| link.is_veth()) {
        findings.either(
            "veth",
            watcher.snapshot.veth_shows_skb,
            [
                "unfinished checksums and VLAN tags of senders are seen",
                "unfinished checksums are recognised by their value, and a VLAN tag that the \
                 sender keeps aside is not seen",
            ],
        );
    }
}

fn examine_interfaces(findings: &mut Findings, graph: &Graph) {
    let plan = Plan::build(graph, &Options::default(), &Default::default());
    for (port, plan) in graph.ports.iter().zip(plan.interfaces) {
        if matches!(plan.attach, Attach::No | Attach::Below) {
            continue;
        }
        let driver = &port.link.driver.name;
        let mut obstacles = plan.left_to_linux.into_iter().chain(plan.ingress).chain(plan.egress);
        match (obstacles.next(), plan.against_xdp) {
            (Some(first), _) => {
                findings.add(
                    &plan.name,
                    Grade::Limited,
                    format!("{driver}: {first}"),
                    first.remedy,
                );
            }
            (None, Some(why)) => {
                findings.add(
                    &plan.name,
                    Grade::Ok,
                    format!("{driver}: TC, since {why}"),
                    why.remedy,
                );
            }
            (None, None) => {
                let offload =
                    plan.firmware.map(|(_, card)| format!(", and offload as {}", card.name));
                findings.add(
                    &plan.name,
                    Grade::Ok,
                    format!("{driver}: native XDP{}", offload.unwrap_or_default()),
                    None,
                );
            }
        }
    }
}
