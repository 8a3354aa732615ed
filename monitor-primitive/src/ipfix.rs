//! Accounting's records as IPFIX messages (RFC 7011), each with the template that it uses.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

const VERSION: u16 = 10;
const TEMPLATE_SET: u16 = 2;
const FIRST_TEMPLATE: u16 = 256;
/// Fits the least MTU of IPv6.
const LONGEST_MESSAGE: usize = 1232;
const MESSAGE_HEADER: usize = 16;
const SET_HEADER: usize = 4;
const ETHERNET_HEADER: u64 = 14;

/// What one interval has counted under one key. It lacks the parts that are not counted by.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Flow {
    pub version: u8,
    pub source: Option<IpNet>,
    pub destination: Option<IpNet>,
    pub protocol: Option<u8>,
    pub source_port: Option<u16>,
    pub destination_port: Option<u16>,
    pub packets: u64,
    /// Of whole frames.
    pub bytes: u64,
    /// Its first packet and the end of the interval, in seconds since 1970.
    pub times: [f64; 2],
}

#[derive(Debug, Clone, PartialEq)]
pub struct Export {
    pub collector: SocketAddr,
    pub flows: Vec<Flow>,
}

/// The number of an information element in IANA's registry, and its value.
type Field = (u16, Vec<u8>);

impl Flow {
    /// The id of its template, which is the same for all with the same fields.
    fn template(&self) -> u16 {
        let traits = [
            self.version == 6,
            self.source.is_some(),
            self.destination.is_some(),
            self.protocol.is_some(),
            self.source_port.is_some(),
            self.destination_port.is_some(),
        ];
        FIRST_TEMPLATE + traits.into_iter().fold(0, |bits, has| bits << 1 | u16::from(has))
    }

    fn fields(&self) -> Vec<Field> {
        let prefix = |prefix: Option<IpNet>, four: [u16; 2], six: [u16; 2]| {
            prefix.into_iter().flat_map(move |prefix| {
                let ([address, length], octets) = match prefix.addr() {
                    IpAddr::V4(address) => (four, address.octets().to_vec()),
                    IpAddr::V6(address) => (six, address.octets().to_vec()),
                };
                [(address, octets), (length, vec![prefix.prefix_len()])]
            })
        };
        let port = |element, port: Option<u16>| Some((element, port?.to_be_bytes().into()));
        let [start, end] = self.times.map(|seconds| (seconds * 1e3).round() as u64);
        let ip_bytes = self.bytes.saturating_sub(ETHERNET_HEADER * self.packets);
        let figures =
            [(2, self.packets), (1, ip_bytes), (352, self.bytes), (152, start), (153, end)];
        [(60, vec![self.version])]
            .into_iter()
            .chain(prefix(self.source, [8, 9], [27, 29]))
            .chain(prefix(self.destination, [12, 13], [28, 30]))
            .chain(self.protocol.map(|protocol| (4, vec![protocol])))
            .chain(port(7, self.source_port))
            .chain(port(11, self.destination_port))
            .chain(figures.map(|(element, figure)| (element, figure.to_be_bytes().into())))
            .collect()
    }
}

/// What is sent to one collector.
#[derive(Default)]
pub struct Session {
    records_sent: u32,
}

impl Session {
    /// `now` is in seconds since 1970.
    pub fn messages(&mut self, mut flows: Vec<Flow>, now: u32) -> Vec<Vec<u8>> {
        flows.sort_by_key(Flow::template);
        let mut messages = Vec::new();
        for alike in flows.chunk_by(|one, other| one.template() == other.template()) {
            let (id, fields) = (alike[0].template(), alike[0].fields());
            let specifiers =
                fields.iter().flat_map(|(element, value)| [*element, value.len() as u16]);
            let template = [id, fields.len() as u16].into_iter().chain(specifiers);
            let template = set(TEMPLATE_SET, template.flat_map(u16::to_be_bytes).collect());
            let room = LONGEST_MESSAGE - MESSAGE_HEADER - template.len() - SET_HEADER;
            let record_size: usize = fields.iter().map(|(_, value)| value.len()).sum();
            for some in alike.chunks(room / record_size) {
                let values = some.iter().flat_map(Flow::fields).flat_map(|(_, value)| value);
                let sets = [template.clone(), set(id, values.collect())].concat();
                let mut message =
                    [VERSION, (MESSAGE_HEADER + sets.len()) as u16].map(u16::to_be_bytes).concat();
                // The last is the observation domain.
                message.extend([now, self.records_sent, 1].into_iter().flat_map(u32::to_be_bytes));
                message.extend(sets);
                messages.push(message);
                self.records_sent = self.records_sent.wrapping_add(some.len() as u32);
            }
        }
        messages
    }
}

fn set(id: u16, content: Vec<u8>) -> Vec<u8> {
    [[id, (SET_HEADER + content.len()) as u16].map(u16::to_be_bytes).concat(), content].concat()
}
