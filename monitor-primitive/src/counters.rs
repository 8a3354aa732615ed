use serde::{Deserialize, Serialize};
use shunt_loader::{Maps, Result, Table};
use shunt_nic::abi;

const NIC_MAP: &str = "nic_counters";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub packets: u64,
    pub bytes: u64,
}

impl Count {
    pub fn add(&mut self, counter: &abi::counter) {
        self.packets = self.packets.wrapping_add(counter.packets);
        self.bytes = self.bytes.wrapping_add(counter.bytes);
    }

    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        Self {
            packets: self.packets.wrapping_sub(earlier.packets),
            bytes: self.bytes.wrapping_sub(earlier.bytes),
        }
    }
}

/// The bytes are those of whole frames, without the frame check sequence.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub all: Count,
    pub tcp: Count,
    pub udp: Count,
    pub icmp: Count,
    /// Among the TCP packets: those with SYN and without ACK.
    pub syn: Count,
}

impl Counters {
    /// Adds what the count stage saw on the host, fused or in emulation.
    pub fn add_host(&mut self, maps: &Maps) -> Result<()> {
        let emulated = maps.table::<u32, abi::counter>(NIC_MAP)?;
        let fused = maps.table::<u32, abi::counter>("host_counters")?;
        for class in 0..abi::CLASS_COUNT {
            for counter in fused.get_per_cpu(&class)?.iter().chain(&emulated.get(&class)?) {
                self.add(class, counter);
            }
        }
        Ok(())
    }

    fn add(&mut self, class: u32, counter: &abi::counter) {
        self.all.add(counter);
        match class {
            abi::CLASS_TCP => self.tcp.add(counter),
            abi::CLASS_SYN => {
                [&mut self.tcp, &mut self.syn].into_iter().for_each(|c| c.add(counter))
            }
            abi::CLASS_UDP => self.udp.add(counter),
            abi::CLASS_ICMP => self.icmp.add(counter),
            _ => {}
        }
    }
}

/// The counters on a card. They are read as differences and never reset, which would lose what
/// is counted meanwhile.
pub struct CardCounters {
    table: Table<u32, abi::counter>,
    last: [abi::counter; abi::CLASS_COUNT as usize],
}

impl CardCounters {
    /// `None` where the count stage is not on the card.
    pub fn open(maps: &Maps) -> Option<Self> {
        Some(Self {
            table: maps.table(NIC_MAP).ok()?,
            last: [abi::counter { packets: 0, bytes: 0 }; _],
        })
    }

    /// A card that does not answer adds nothing now, and catches up if it answers later.
    pub fn add_news_to(&mut self, total: &mut Counters) {
        for (class, last) in (0..).zip(&mut self.last) {
            if let Ok(Some(now)) = self.table.get(&class) {
                let (packets, bytes) =
                    (now.packets.wrapping_sub(last.packets), now.bytes.wrapping_sub(last.bytes));
                total.add(class, &abi::counter { packets, bytes });
                *last = now;
            }
        }
    }
}
