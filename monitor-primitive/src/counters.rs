use serde::{Deserialize, Serialize};
use shunt_loader::{Maps, Result};
use shunt_nic::abi;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub packets: u64,
    /// Of whole frames, without the frame check sequence.
    pub bytes: u64,
}

impl Count {
    fn add(&mut self, counter: &abi::counter) {
        self.packets = self.packets.wrapping_add(counter.packets);
        self.bytes = self.bytes.wrapping_add(counter.bytes);
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub all: Count,
    pub tcp: Count,
    pub udp: Count,
    pub icmp: Count,
}

impl Counters {
    /// Adds up what the count stage saw, wherever it ran.
    pub fn read(maps: &Maps) -> Result<Self> {
        let nic = maps.table::<u32, abi::counter>("nic_counters")?;
        let host = maps.table::<u32, abi::counter>("host_counters")?;
        let mut total = Self::default();
        for class in 0..abi::CLASS_COUNT {
            for counter in host.get_per_cpu(&class)?.iter().chain(&nic.get(&class)?) {
                total.add(class, counter);
            }
        }
        Ok(total)
    }

    fn add(&mut self, class: u32, counter: &abi::counter) {
        self.all.add(counter);
        match class {
            abi::CLASS_TCP => self.tcp.add(counter),
            abi::CLASS_UDP => self.udp.add(counter),
            abi::CLASS_ICMP => self.icmp.add(counter),
            _ => {}
        }
    }
}
