//! The packet that `shunt explain` is asked about, in the words of `ip route get`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use etherparse::{
    IpDscp, IpEcn, IpHeaders, IpNumber, Ipv4Header, Ipv6Header, PacketBuilder, PacketBuilderStep,
};
use serde::{Deserialize, Serialize};

use crate::cli::Usage;

pub const SYNTAX: &str = "\
A packet is:  iif IFACE from ADDRESS to ADDRESS [ipproto udp|tcp|icmp] [sport N] [dport N]
                  [tos N] [ttl N] [length BYTES]
         or:  iif IFACE hex FRAME";

const WORDS: [&str; 10] =
    ["iif", "from", "to", "ipproto", "sport", "dport", "tos", "ttl", "length", "hex"];
const ETHERNET_HEADER: usize = 14;
/// What fits the one page that an XDP frame has.
const MAX_LENGTH: usize = 3500;
const SENDER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 0];

#[derive(Debug, Serialize, Deserialize)]
pub struct Packet {
    pub interface: String,
    frame: Vec<u8>,
    /// The frame is to be sent to the interface's own MAC address.
    to_interface: bool,
}

impl Packet {
    pub fn parse(arguments: &[String]) -> Result<Self, Usage> {
        let parse = || {
            let fields = Fields::parse(arguments)?;
            let frame = match fields.0.get("hex") {
                Some(_) if fields.0.len() > 2 => return Err("hex goes with iif alone".into()),
                Some(digits) => {
                    hex::decode(digits.replace(':', "")).map_err(|e| format!("hex: {e}"))?
                }
                None => build(&fields)?,
            };
            if !(ETHERNET_HEADER..=ETHERNET_HEADER + MAX_LENGTH).contains(&frame.len()) {
                return Err(format!("a frame is an Ethernet header and up to {MAX_LENGTH} bytes"));
            }
            let interface = fields.required("iif")?.into();
            Ok(Self { interface, frame, to_interface: !fields.0.contains_key("hex") })
        };
        parse().map_err(|problem: String| Usage(format!("{problem}\n\n{SYNTAX}")))
    }

    pub fn frame(&self, to: [u8; 6], from: Option<[u8; 6]>) -> Vec<u8> {
        let mut frame = self.frame.clone();
        if let Some(addresses) = frame.get_mut(..12).filter(|_| self.to_interface) {
            addresses.copy_from_slice([to, from.unwrap_or(SENDER_MAC)].as_flattened());
        }
        frame
    }
}

struct Fields<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Fields<'a> {
    fn parse(arguments: &'a [String]) -> Result<Self, String> {
        let mut words = arguments.iter().flat_map(|argument| argument.split_whitespace());
        let mut fields = BTreeMap::new();
        while let Some(word) = words.next() {
            if !WORDS.contains(&word) {
                return Err(format!("expected one of {}, but got {word:?}", WORDS.join(", ")));
            }
            let value = words.next().ok_or(format!("{word} needs a value"))?;
            if fields.insert(word, value).is_some() {
                return Err(format!("{word} is given twice"));
            }
        }
        Ok(Self(fields))
    }

    fn required(&self, word: &str) -> Result<&'a str, String> {
        self.0.get(word).copied().ok_or(format!("the packet lacks `{word}`"))
    }

    fn address(&self, word: &str) -> Result<IpAddr, String> {
        let text = self.required(word)?;
        text.parse().map_err(|_| format!("{word}: {text:?} is not an IP address"))
    }

    fn number<T: TryFrom<u64>>(&self, word: &str, default: T) -> Result<T, String> {
        let Some(text) = self.0.get(word) else { return Ok(default) };
        let number =
            text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16));
        let most = (1u64 << (8 * size_of::<T>())) - 1;
        let number = number.ok().and_then(|number| number.try_into().ok());
        number.ok_or(format!("{word}: {text:?} is not a number from 0 to {most}"))
    }
}

fn build(fields: &Fields<'_>) -> Result<Vec<u8>, String> {
    let (header, ipv4) = ip_header(fields)?;
    let ip = PacketBuilder::ethernet2(SENDER_MAC, [0; 6]).ip(header);
    let (from, to) = (fields.number("sport", 49152)?, fields.number("dport", 9)?);
    let length: u16 = fields.number("length", 0)?;

    // The builder has another type for each transport.
    macro_rules! finish {
        ($builder:expr) => {{
            let builder: PacketBuilderStep<_> = $builder;
            let headers = builder.size(0) - ETHERNET_HEADER;
            if (1..headers).contains(&length.into()) {
                return Err(format!("length: the headers alone have {headers} bytes"));
            }
            let mut frame = Vec::new();
            let payload = vec![0; usize::from(length).saturating_sub(headers)];
            builder.write(&mut frame, &payload).map(|()| frame).map_err(|error| error.to_string())
        }};
    }
    match fields.0.get("ipproto").copied().unwrap_or("udp") {
        "udp" => finish!(ip.udp(from, to)),
        "tcp" => finish!(ip.tcp(from, to, 1, 1024).ack(1)),
        "icmp" if ipv4 => finish!(ip.icmpv4_echo_request(1, 1)),
        "icmp" | "icmpv6" | "ipv6-icmp" if !ipv4 => finish!(ip.icmpv6_echo_request(1, 1)),
        other => Err(format!("ipproto: expected udp, tcp or icmp, but got {other:?}")),
    }
}

/// The header, and whether it is IPv4.
fn ip_header(fields: &Fields<'_>) -> Result<(IpHeaders, bool), String> {
    let (tos, ttl): (u8, u8) = (fields.number("tos", 0)?, fields.number("ttl", 64)?);
    match (fields.address("from")?, fields.address("to")?) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            let header = Ipv4Header {
                dscp: IpDscp::try_new(tos >> 2).unwrap_or_default(),
                ecn: IpEcn::try_new(tos & 3).unwrap_or_default(),
                time_to_live: ttl,
                protocol: IpNumber::UDP,
                source: from.octets(),
                destination: to.octets(),
                ..Default::default()
            };
            Ok((IpHeaders::Ipv4(header, Default::default()), true))
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            let header = Ipv6Header {
                traffic_class: tos,
                hop_limit: ttl,
                source: from.octets(),
                destination: to.octets(),
                ..Default::default()
            };
            Ok((IpHeaders::Ipv6(header, Default::default()), false))
        }
        _ => Err("from and to must both be IPv4, or both IPv6".into()),
    }
}
