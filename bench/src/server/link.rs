//! A veth between a client and a server, each of whose receiving is moved to its own core.

use std::fs;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use rustix::process::Pid;

use crate::cpus::{self, mask, pin};
use crate::namespace::Namespace;
use crate::traffic::{INGRESS_MAC, SENDER_MAC, written};

pub const SERVICE: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(10, 0, 0, 1), 80);
pub const CLIENT: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);
pub const CLIENT_IFINDEX: u32 = 10;

/// How frames get to the server's core.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Receiving {
    Napi,
    /// It comes after XDP, so it suits only Linux's own TCP.
    Rps,
}

pub struct Link {
    pub client: Namespace,
    pub server: Namespace,
    /// The server's end. No other has its name, which is how its NAPI thread is found.
    pub device: String,
    client_cpu: usize,
}

impl Link {
    pub fn new() -> Result<Self> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let client_cpu =
            *cpus::given().get(1).context("the client and the server need a core each")?;
        let device = format!("s{:x}x{:x}", process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let (client, server) = (Namespace::new()?, Namespace::new()?);
        for namespace in [&client, &server] {
            namespace.sysctl("ipv6/conf/default/disable_ipv6", 1)?;
        }
        let (near, far, address) = (written(INGRESS_MAC), written(SENDER_MAC), SERVICE.ip());
        // The peer gets the index that it asks for only if this end asks for one too.
        server.ip(&format!(
            "link add {device} index {CLIENT_IFINDEX} address {near} up type veth \
               peer out index {CLIENT_IFINDEX} address {far} netns {}
             address add {address}/24 dev {device}
             route add default via {CLIENT}",
            client.path()
        ))?;
        client.ip(&format!("link set out up\nlink set lo up\naddress add {CLIENT}/24 dev out"))?;
        // The client's own TIME-WAIT would use up its ports.
        client.sysctl("ipv4/tcp_max_tw_buckets", 0)?;
        client.sysfs("out/queues/rx-0/rps_cpus", &mask(client_cpu))?;
        Ok(Self { client, server, device, client_cpu })
    }

    /// Returns the NAPI thread, if there is one. Attaching XDP afterwards may replace it.
    pub fn move_receiving(&self, receiving: Receiving) -> Result<Option<u32>> {
        let Self { client, server, device, .. } = self;
        if receiving == Receiving::Rps {
            server.sysfs(&format!("{device}/queues/rx-0/rps_cpus"), &mask(cpus::loop_cpu()))?;
            return Ok(None);
        }
        // Without XDP, a veth uses NAPI only with GRO, and for a peer without TSO.
        server.run("ethtool", &format!("-K {device} gro on"))?;
        client.run("ethtool", "-K out tso off")?;
        server.sysfs(&format!("{device}/threaded"), "1")?;
        let thread = kernel_thread(|name| name.starts_with(&format!("napi/{device}-")))?;
        let thread = thread.context("cannot see the NAPI thread; is this a PID namespace?")?;
        pin(Pid::from_raw(thread as i32), cpus::loop_cpu())?;
        Ok(Some(thread))
    }

    pub fn server_command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.server.command("taskset");
        command.args(["-c", &cpus::loop_cpu().to_string()]).arg(program);
        command
    }

    /// Runs `job` in the client's namespace and on its core, as do the processes that it starts.
    pub fn as_client<T: Send>(&self, job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.client.enter(|| pin(None, self.client_cpu).and_then(|()| job()))
    }
}

pub fn kernel_thread(is_wanted: impl Fn(&str) -> bool) -> Result<Option<u32>> {
    let mut pids = fs::read_dir("/proc")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<u32>().ok());
    Ok(pids.find(|pid| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| is_wanted(name.trim()))
    }))
}
