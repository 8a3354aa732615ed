//! Brings a server on AF_XDP the packets of its addresses and ports, with or without a daemon.

mod claims;
mod follower;
mod gate;
mod hook;
mod interrupts;
mod paths;
mod registry;
mod reservation;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;
use shunt_loader::{Knobs, Loaded, Loader, Maps};

use self::claims::Claims;
use self::follower::Follower;
pub use self::follower::{Changes, POLL_INTERVAL};
use self::gate::Gate;
use self::hook::{Hook, refusal};
pub use self::paths::{Paths, Route};
pub(crate) use self::registry::{Registration, Registry};
use crate::deploy::SERVER_PROGRAM;
use crate::in_shell;
use crate::introspect::ethtool::Ethtool;
use crate::introspect::{FirewallReader, LinkReader, Surveyor};
use crate::netlink::Socket;
use crate::probe::Kernel;
use crate::snapshot::{Course, Link};
use crate::{Doing, Error, Result, abi};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/server.bpf.o"));

pub(crate) const ENTRY_MAP: &str = "server_entry";
const CLAIM_MAP: &str = "claims";
const PORT_MAP: &str = "claimed_ports";
const SOCKET_MAP: &str = "server_sockets";
const COUNTER_MAP: &str = "server_counters";
const MAPS: [&str; 8] = [
    ENTRY_MAP,
    CLAIM_MAP,
    PORT_MAP,
    SOCKET_MAP,
    COUNTER_MAP,
    "hearings",
    "rule_pages",
    "rule_image",
];
const DAEMON_PATIENCE: Duration = Duration::from_secs(60);

/// Of packets, since the server started.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Counts {
    /// Sent to its sockets.
    pub steered: u64,
    /// SYNs that the firewall has not admitted.
    pub refused: u64,
    pub filtered: u64,
}

/// Dropping it gives everything back to Linux.
pub struct Steering {
    pub queues: u32,
    maps: Maps,
    claims: Mutex<Claims>,
    follower: Mutex<Follower>,
    /// The follower's, for those who cannot wait while it compiles rules.
    link: Mutex<Link>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Steering {
    /// Returns once the hook leads to the server's program.
    pub fn open(name: &str, judges_syns: bool) -> Result<Self> {
        crate::probe::require_privileges().map_err(|error| error.with_errno(libc::EPERM))?;
        let kernel = Kernel::probe()?;
        // This loads the module of nftables, whose types the survey needs.
        let reader = judges_syns.then(|| FirewallReader::open(Course::Delivered)).transpose()?;
        let surveyor = Surveyor::load()?;
        let link = suitable(LinkReader::open()?.read(&surveyor)?, name)?;
        let seat = Registry::open()?.take_seat(link.ifindex)?;
        let seat = seat.ok_or_else(|| {
            refusal(
                name,
                "another server has its queues",
                "stop that one, or give it this address too",
            )
            .with_errno(libc::EBUSY)
        })?;
        let socket = Socket::route().doing("open netlink")?;
        let queues = Ethtool::new(socket.as_fd(), link.ifindex).and_then(|mut tool| tool.queues());
        let [queues, transmit] = queues.unwrap_or_default().map(|count| count.max(1));
        if transmit < queues {
            return Err(refusal(
                name,
                "it has fewer queues to send than to receive",
                format!("ethtool -L {}, to give it as many of each", in_shell(name)),
            ));
        }

        let survey = surveyor.namespace()?;
        let knobs = Knobs::default()
            .with(abi::KNOB_STEER, true)
            .with(abi::KNOB_JUDGE_SYNS, judges_syns)
            .with(abi::KNOB_GENERATION_ADDRESS, survey.generation_address)
            .with(abi::KNOB_GENERATION_MASK, survey.generation_mask)
            .with(shunt_helpers::abi::KNOB_KERNEL_CASTS, kernel.casts);
        let Loaded { programs: [program], maps } = Loader::new(OBJECT, &knobs)
            .only(MAPS)
            .resize(SOCKET_MAP, queues)
            .load([SERVER_PROGRAM])?;
        maps.table(ENTRY_MAP)?.set(&0u32, &program.as_fd().as_raw_fd())?;

        let registration = Registration::new(program.id, &maps);
        let gate = reader.map(|reader| Gate::new(reader, &maps, kernel.cpus)).transpose()?;
        let (claims, hook) = (
            Claims::open(&maps, link.ifindex)?,
            Hook::new(program, &registration, seat, link.ifindex)?,
        );
        let follower = Follower::new(link.clone(), hook, gate, surveyor)?.into();
        let steering = Self { queues, maps, claims: claims.into(), follower, link: link.into() };
        let deadline = Instant::now() + DAEMON_PATIENCE;
        while !steering.follow(&mut lock(&steering.follower), false)? {
            if Instant::now() > deadline {
                return Err(refusal(
                    name,
                    "the daemon does not take the server in",
                    "restart the daemon, or end it with shunt stop",
                ));
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(steering)
    }

    /// Its name, address and MTU are as of the last [`Self::step`].
    pub fn link(&self) -> Link {
        lock(&self.link).clone()
    }

    /// Whether the server's program is on the hook itself, and not in a pipeline.
    pub fn is_alone(&self) -> bool {
        lock(&self.follower).hook.is_alone()
    }

    pub fn processor_of(&self, queue: u32) -> Option<usize> {
        let link = self.link();
        interrupts::processor(&link.name, link.ifindex, queue)
    }

    /// The kernel takes it out again when it is closed.
    pub fn add_socket(&self, queue: u32, socket: BorrowedFd<'_>) -> Result<()> {
        Ok(self.maps.table(SOCKET_MAP)?.set(&queue, &socket.as_raw_fd())?)
    }

    /// For a listener. Returns the address with the port that Linux has picked, if it had none.
    pub fn listen(&self, address: SocketAddr, is_filtered: bool) -> Result<SocketAddr> {
        let mut follower = lock(&self.follower);
        follower.keep_listening(|address| lock(&self.claims).has(address));
        let is_new = !follower.listening.contains(&address);
        if is_new {
            follower.listening.push(address);
        }
        let claimed =
            (if is_new { self.judge(&mut follower, address) } else { Ok(()) }).and_then(|()| {
                let name = &follower.link.name;
                lock(&self.claims).add(address, is_filtered).map_err(|cause| match cause.kind() {
                    io::ErrorKind::AddrInUse => Error::remediable(
                        format!("a socket of Linux already has {address}"),
                        format!(
                            "another port, or end its owner: ss -tanp sport = :{}",
                            address.port()
                        ),
                    )
                    .with_errno(libc::EADDRINUSE),
                    io::ErrorKind::AddrNotAvailable => Error::remediable(
                        format!(
                            "{} is not an address of this host, or is still tentative",
                            address.ip()
                        ),
                        format!("ip address add {} dev {}", address.ip(), in_shell(name)),
                    )
                    .with_errno(libc::EADDRNOTAVAIL),
                    _ => Error::System { action: "reserve the port", cause },
                })
            });
        if is_new {
            follower.keep_listening(|other| other != address);
            follower.listening.extend(claimed.as_ref().ok());
        }
        claimed
    }

    fn judge(&self, follower: &mut Follower, address: SocketAddr) -> Result<()> {
        self.follow(follower, true)?;
        let Some(why) = follower.gate.as_ref().and_then(|gate| gate.why_unjudged(address)) else {
            return Ok(());
        };
        let problem = format!("cannot tell which clients the firewall admits to {address}: {why}");
        let remedy = "accept the port before that rule, or serve everyone with --skip-firewall";
        follower.doubts.clear();
        Err(Error::remediable(problem, remedy).with_errno(libc::EACCES))
    }

    /// For an outgoing connection; as [`Self::listen`].
    pub fn claim(&self, address: SocketAddr) -> io::Result<SocketAddr> {
        lock(&self.claims).add(address, false)
    }

    /// Undoes one claim or listener.
    pub fn release(&self, address: SocketAddr) {
        lock(&self.claims).remove(address);
    }

    /// Call [`Self::step`] when one of these is readable, and after [`POLL_INTERVAL`].
    pub fn fds(&self) -> Result<Vec<OwnedFd>> {
        lock(&self.follower)
            .fds()
            .map(|fd| fd.try_clone_to_owned())
            .collect::<io::Result<_>>()
            .doing("listen to netlink")
    }

    /// Returns what has changed, and what is amiss for now.
    pub fn step(&self) -> (Changes, Vec<String>) {
        let mut follower = lock(&self.follower);
        follower.keep_listening(|address| lock(&self.claims).has(address));
        let changes = follower.changes().unwrap_or(Changes {
            routes: true,
            neighbours: true,
            is_gone: false,
        });
        if changes.routes {
            lock(&self.claims).follow_addresses();
        }
        let failure = self.follow(&mut follower, false).err().map(|error| error.to_string());
        (
            Changes { is_gone: follower.is_gone, ..changes },
            follower.doubts.iter().cloned().chain(failure).collect(),
        )
    }

    fn follow(&self, follower: &mut Follower, is_forced: bool) -> Result<bool> {
        let (is_reached, rules) = (follower.follow_link(), follower.follow_firewall(is_forced));
        let claims = lock(&self.claims);
        claims.follow(&follower.link);
        lock(&self.link).clone_from(&follower.link);
        // No generation of the kernel's is that high, so no SYN passes under rules that are not known.
        let generation =
            follower.gate.as_ref().and_then(Gate::generation).map_or(u64::MAX, u64::from);
        claims.follow_firewall(generation, *rules.as_ref().unwrap_or(&true));
        rules.and(is_reached)
    }

    pub fn counts(&self) -> Result<Counts> {
        let table = self.maps.table::<u32, u64>(COUNTER_MAP)?;
        let total = |counter| table.get_per_cpu(&counter).map(|cpus| cpus.iter().sum());
        Ok(Counts {
            steered: total(abi::STEERING_TAKEN)?,
            refused: total(abi::STEERING_REFUSED)?,
            filtered: total(abi::STEERING_FILTERED)?,
        })
    }
}

fn suitable(links: Vec<Link>, name: &str) -> Result<Link> {
    let ports = Vec::from_iter(
        links
            .iter()
            .filter(|link| link.could_run_xdp() && link.master.is_none())
            .map(|link| link.name.as_str()),
    );
    let remedy = if ports.is_empty() {
        "an Ethernet port".into()
    } else {
        format!("one of {}", ports.join(", "))
    };
    let why = match links.iter().find(|link| link.name == name) {
        None => {
            return Err(Error::remediable(
                format!("there is no interface {name:?} in this network namespace"),
                remedy,
            )
            .with_errno(libc::ENODEV));
        }
        Some(link) if !link.could_run_xdp() => "it is neither an Ethernet port nor a veth",
        Some(link) if link.master.is_some() => "it is a port of another device",
        Some(link) if !link.up => {
            return Err(refusal(
                name,
                "it is down",
                format!("ip link set dev {} up", in_shell(name)),
            ));
        }
        Some(link) => return Ok(link.clone()),
    };
    Err(refusal(name, why, remedy))
}
