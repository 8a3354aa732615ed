//! What a place to run BPF offers, as data.

/// Something that a stage may need and a target may offer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Capability {
    MapLookup,
    AtomicAdd,
    MapStore,
    PerCpuMaps,
    PrefixMaps,
    AdjustHead,
    AdjustTail,
    Random,
    QueueSelect,
    Clock,
    FibLookup,
    KernelMemory,
    IngressIfindex,
    Transmit,
    Redirect,
}

impl Capability {
    /// Completes "the stage needs ...".
    pub fn describe(self) -> &'static str {
        match self {
            Self::MapLookup => "map lookups",
            Self::AtomicAdd => "atomic adds",
            Self::MapStore => "stores to a map",
            Self::PerCpuMaps => "per-CPU maps",
            Self::PrefixMaps => "longest-prefix maps",
            Self::AdjustHead => "bpf_xdp_adjust_head",
            Self::AdjustTail => "bpf_xdp_adjust_tail",
            Self::Random => "random numbers",
            Self::QueueSelect => "the choice of the receive queue",
            Self::Clock => "a clock",
            Self::FibLookup => "the kernel's routes",
            Self::KernelMemory => "the kernel's memory",
            Self::IngressIfindex => "the ingress interface",
            Self::Transmit => "XDP_TX",
            Self::Redirect => "XDP_REDIRECT",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Profile {
    pub name: &'static str,
    /// The Linux driver of such a card.
    pub driver: &'static str,
    pub offers: &'static [Capability],
    pub limits: Limits,
    /// How many bytes into a frame a program may read.
    pub packet_depth: u32,
    /// Whether the driver's host XDP path honours `XDP_REDIRECT`.
    pub host_redirects: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub instructions: u32,
    pub stack_bytes: u32,
    pub maps: u32,
    /// Over all maps.
    pub map_entries: u32,
    pub key_or_value_bytes: u32,
    /// Key and value together, each rounded up to eight bytes.
    pub entry_bytes: u32,
}

pub const AGILIO_CX: Profile = Profile {
    name: "agilio-cx",
    driver: "nfp",
    offers: &[
        Capability::MapLookup,
        Capability::AtomicAdd,
        Capability::AdjustHead,
        Capability::AdjustTail,
        Capability::Random,
        Capability::QueueSelect,
        Capability::Transmit,
    ],
    limits: Limits {
        instructions: 2560,
        stack_bytes: 512,
        maps: 128,
        map_entries: 2_048_000,
        key_or_value_bytes: 56,
        entry_bytes: 64,
    },
    packet_depth: 1888,
    // nfp_nfd3_rx() drops such frames, although the driver advertises the verdict.
    host_redirects: false,
};

pub const PROFILES: [&Profile; 1] = [&AGILIO_CX];

impl Profile {
    pub fn named(name: &str) -> Option<&'static Self> {
        PROFILES.into_iter().find(|profile| profile.name == name)
    }

    pub fn of_driver(driver: &str) -> Option<&'static Self> {
        PROFILES.into_iter().find(|profile| profile.driver == driver)
    }
}
