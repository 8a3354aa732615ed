//! The router of a testbed. Its ports move into a namespace of their own, which ends with the shell
//! that made it, so the machine's configuration stays as it is however a run ends.

use anyhow::{Context, Result};
use serde_json::Value;
use shlex::{try_join, try_quote};

use super::console::Console;
use super::testbed::RouterSide;
use crate::routes;
use crate::traffic::{self, Family, GATEWAY_MAC, Traffic};

/// So many tenths of a second.
const START_LIMIT: u32 = 300;

pub struct Router {
    shell: Console,
    /// These three are quoted for the shell.
    ports: [String; 2],
    shunt: String,
    options: String,
    /// Of the port where frames come in.
    pub mac: [u8; 6],
}

impl Router {
    pub fn new(side: &RouterSide) -> Result<Self> {
        let open = |words: &[&str]| {
            let mut command = side.home.command(&side.shell[0]);
            command.args(&side.shell[1..]).args(words);
            Console::start("the router", command)
        };
        let (mut outside, mut shell) = (open(&["sh"])?, open(&["unshare", "--net", "sh"])?);
        let [ingress, egress, shunt] =
            [&side.ports[0], &side.ports[1], &side.shunt].map(|word| try_quote(word));
        let (ingress, egress, shunt) = (ingress?, egress?, shunt?);
        let opening = format!(
            r#"work=$(mktemp -d)
            trap 'exit' HUP INT TERM PIPE
            leave() {{ {shunt} stop >/dev/null 2>&1; rm -r "$work"; }}
            trap leave EXIT
            echo @@ $$"#
        );
        let process: u32 = shell.ask(&opening, "@@")?.1.parse()?;
        outside.run(&format!(
            "ip link show dev {ingress} >/dev/null; ip link show dev {egress} >/dev/null
             ip link set dev {ingress} netns {process}; ip link set dev {egress} netns {process}"
        ))?;

        let (gateway, via) = (traffic::written(GATEWAY_MAC), routes::gateway(Family::Ipv4));
        let routes = (0..Traffic::USUAL.prefixes).map(|n| routes::command(Family::Ipv4, n, via));
        shell.run(&format!(
            "echo 1 >/proc/sys/net/ipv4/ip_forward
             for file in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >\"$file\"; done
             [ ! -d /proc/sys/net/ipv6 ] || echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6
             ip link set dev {ingress} up; ip address add 10.0.0.1/24 dev {ingress}
             ip link set dev {egress} up; ip address add 10.0.1.1/24 dev {egress}
             ip neighbour add {via} lladdr {gateway} dev {egress}
             {}{}",
            String::from_iter(routes.map(|route| format!("ip {route}\n"))),
            side.setup
        ))?;
        let options = try_join(side.options.iter().map(String::as_str))?;
        let ports = [ingress.into(), egress.into()];
        let mut router = Self { shell, ports, shunt: shunt.into(), options, mac: [0; 6] };
        let link = router.link(0)?;
        let octets = link["address"].as_str().unwrap_or_default().split(':');
        let octets = Vec::from_iter(octets.filter_map(|octet| u8::from_str_radix(octet, 16).ok()));
        router.mac = octets.try_into().ok().context("the router's first port is not Ethernet")?;
        Ok(router)
    }

    /// Waits until it forwards.
    pub fn start_shunt(&mut self, config: &str) -> Result<()> {
        let (Self { shunt, options, .. }, config) = (&*self, try_quote(config)?);
        let script = format!(
            r#"printf %s {config} >"$work/config"
            ({shunt} run --config "$work/config" {options} || touch "$work/ended") >"$work/log" 2>&1 &
            for _ in $(seq {START_LIMIT}); do
                [ ! -e "$work/ended" ] || break
                {shunt} sync >/dev/null 2>&1 && exit
                sleep 0.1
            done
            cat "$work/log"; false"#
        );
        self.shell.run(&script).map(drop).context("shunt did not start")
    }

    pub fn stop_shunt(&mut self) -> Result<()> {
        self.shell.run(&format!("{} stop", self.shunt)).map(drop)
    }

    pub fn status(&mut self) -> Result<Value> {
        Ok(serde_json::from_str(&self.shell.run(&format!("{} status --json", self.shunt))?)?)
    }

    /// Some drivers leave out what XDP has sent.
    pub fn frames_sent(&mut self) -> Result<u64> {
        self.link(1)?["stats64"]["tx"]["packets"].as_u64().context("ip shows no statistics")
    }

    fn link(&mut self, port: usize) -> Result<Value> {
        let shown =
            self.shell.run(&format!("ip -json -stats link show dev {}", self.ports[port]))?;
        Ok(serde_json::from_str::<Value>(&shown)?[0].take())
    }
}
