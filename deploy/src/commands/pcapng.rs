//! Writes frames with their interface, their direction and a comment.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption,
};
use pcap_file::{DataLink, PcapError};
use shunt_host::capture::Frame;

const NANOSECONDS: u8 = 9;

pub struct Pcapng<W: Write> {
    writer: PcapNgWriter<W>,
    /// Each one's number in the file.
    interfaces: BTreeMap<String, u32>,
}

fn plain(error: PcapError) -> io::Error {
    if let PcapError::IoError(error) = error { error } else { io::Error::other(error) }
}

impl<W: Write> Pcapng<W> {
    pub fn new(file: W) -> io::Result<Self> {
        let writer = PcapNgWriter::new(file).map_err(plain)?;
        let mut new = Self { writer, interfaces: BTreeMap::new() };
        // tcpdump refuses a file without an interface.
        new.number("any")?;
        new.flush().map(|()| new)
    }

    fn number(&mut self, interface: &str) -> io::Result<u32> {
        if !self.interfaces.contains_key(interface) {
            let options = vec![
                InterfaceDescriptionOption::IfName(interface.into()),
                InterfaceDescriptionOption::IfTsResol(NANOSECONDS),
            ];
            let block =
                InterfaceDescriptionBlock { linktype: DataLink::ETHERNET, snaplen: 0, options };
            self.writer.write_pcapng_block(block).map_err(plain)?;
            self.interfaces.insert(interface.into(), self.interfaces.len() as u32);
        }
        Ok(self.interfaces[interface])
    }

    /// `time` is since 1970.
    pub fn write(
        &mut self,
        interface: &str,
        frame: &Frame,
        time: Duration,
        is_outgoing: bool,
        comment: &str,
    ) -> io::Result<()> {
        let block = EnhancedPacketBlock {
            interface_id: self.number(interface)?,
            timestamp: time,
            original_len: frame.length,
            data: frame.bytes.as_slice().into(),
            options: vec![
                EnhancedPacketOption::Comment(comment.into()),
                EnhancedPacketOption::Flags(if is_outgoing { 2 } else { 1 }),
            ],
        };
        self.writer.write_pcapng_block(block).map(drop).map_err(plain)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.get_mut().flush()
    }
}
