//! Finds the processor that takes a receive queue's interrupts.

use std::fs;

use rustix::net::netlink::GENERIC;

use crate::netlink::headers::Genlmsghdr;
use crate::netlink::{Request, Socket, generic};

const NETDEV_CMD_QUEUE_GET: u8 = 10;
const NETDEV_CMD_NAPI_GET: u8 = 11;
const NETDEV_A_QUEUE_ID: u16 = 1;
const NETDEV_A_QUEUE_IFINDEX: u16 = 2;
const NETDEV_A_QUEUE_TYPE: u16 = 3;
const NETDEV_A_QUEUE_NAPI_ID: u16 = 4;
const NETDEV_A_NAPI_ID: u16 = 2;
const NETDEV_A_NAPI_IRQ: u16 = 3;

/// `None` for a device without interrupts, such as a veth.
pub fn processor(name: &str, ifindex: u32, queue: u32) -> Option<usize> {
    let irq = from_netlink(ifindex, queue)
        .or_else(|| by_name(&fs::read_to_string("/proc/interrupts").ok()?, name, queue))?;
    let list = ["effective_affinity_list", "smp_affinity_list"]
        .iter()
        .filter_map(|file| fs::read_to_string(format!("/proc/irq/{irq}/{file}")).ok());
    list.into_iter().find_map(|list| list.split([',', '-', '\n']).next()?.parse().ok())
}

/// From Linux 6.8, for drivers that say.
fn from_netlink(ifindex: u32, queue: u32) -> Option<u32> {
    let mut socket = Socket::optional(GENERIC).ok()??;
    let family = generic::resolve(&mut socket, "netdev", "").ok()??.id;
    let request = |command| Request::new(family, Genlmsghdr { command, version: 1, reserved: 0 });
    let mut ask = |request: Request, attribute| {
        socket
            .get(&request, |message| {
                Ok(message.payload.split::<Genlmsghdr>()?.1.number::<u32>(attribute))
            })
            .ok()?
    };
    let of_queue = request(NETDEV_CMD_QUEUE_GET)
        .number(NETDEV_A_QUEUE_IFINDEX, ifindex)
        .number(NETDEV_A_QUEUE_TYPE, 0u32)
        .number(NETDEV_A_QUEUE_ID, queue);
    let napi = ask(of_queue, NETDEV_A_QUEUE_NAPI_ID)?;
    ask(request(NETDEV_CMD_NAPI_GET).number(NETDEV_A_NAPI_ID, napi), NETDEV_A_NAPI_IRQ)
}

/// Most drivers end the name of a queue's interrupt with the interface's, a kind and the number.
fn by_name(interrupts: &str, name: &str, queue: u32) -> Option<u32> {
    interrupts.lines().find_map(|line| {
        let (irq, rest) = line.trim().split_once(':')?;
        let label = rest.rsplit(' ').next()?.strip_suffix(&format!("-{queue}"))?;
        let kind = format!("-{label}").rsplit_once(&format!("-{name}"))?.1.to_lowercase();
        ["", "-rx", "-txrx", "-rxtx", "-fp"].contains(&kind.as_str()).then_some(irq.parse().ok()?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_is_found_by_the_name_of_its_interrupt() {
        let text = " 30:  1 2 PCI-MSI 1-edge i40e-eth10-TxRx-1\n 31:  1 2 PCI-MSI 2-edge eth1-tx-1\n 32:  0 0 PCI-MSI 3-edge eth1-TxRx-11\n 33:  5 5 PCI-MSI 4-edge ice-eth1-TxRx-1\n";
        assert_eq!(
            [("eth1", 1), ("eth10", 1), ("eth1", 0)]
                .map(|(name, queue)| by_name(text, name, queue)),
            [Some(33), Some(30), None]
        );
    }
}
