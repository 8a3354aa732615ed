//! The daemon's figures for Prometheus. They name no address, since anyone on the machine may read
//! them.

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use shunt_host::placement::Attach;

use crate::control::Overview;
use crate::output::printable;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;
type Sample = (Labels, u64);

struct Page(Registry);

impl Page {
    fn counter(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = Sample>) {
        let family = Family::<Labels, Counter>::default();
        samples
            .into_iter()
            .for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
        self.0.register(name, help, family);
    }

    fn gauge(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = Sample>) {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in samples {
            family.get_or_create(&labels).set(value as i64);
        }
        self.0.register(name, help, family);
    }
}

/// The library writes values as they are.
fn sample<const N: usize>(labels: [(&'static str, &str); N], value: impl Into<u64>) -> Sample {
    let escaped =
        |text| printable(text).replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    (labels.map(|(name, text)| (name, escaped(text))).into(), value.into())
}

pub fn text(overview: &Overview) -> String {
    let mut page = Page(Registry::with_prefix("shunt"));
    add_daemon(&mut page, overview);
    add_interfaces(&mut page, overview);
    add_traffic(&mut page, overview);
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode(&mut text, &page.0);
    text
}

fn add_daemon(page: &mut Page, Overview { status, digest, is_current, failures, .. }: &Overview) {
    let version = [sample([("version", env!("CARGO_PKG_VERSION"))], true)];
    page.gauge("build_info", "The daemon's version", version);
    page.gauge(
        "current",
        "Whether the fast path reflects the configuration",
        [sample([], *is_current)],
    );
    for (name, help, count) in [
        ("failures", "Steps that failed, and left the traffic to Linux", *failures),
        (
            "netlink_overruns",
            "Times that the kernel dropped announcements",
            status.netlink_overruns,
        ),
        ("route_scans", "Full readings of the routing table", status.route_scans),
        ("ipfix_failures", "Intervals whose records did not all go out", digest.ipfix_failures),
    ] {
        page.counter(name, help, [sample([], count)]);
    }
    let alerts = digest.alerts_by_kind.iter().map(|(kind, &count)| sample([("kind", kind)], count));
    page.counter("alerts", "The monitor's new alerts", alerts);
}

fn add_interfaces(page: &mut Page, Overview { status, plan, .. }: &Overview) {
    let (mut attached, mut packets, mut slow) = (Vec::new(), Vec::new(), Vec::new());
    for one in &status.interfaces {
        let Some((hook, offload)) = one.hook.zip(one.offload) else { continue };
        let (name, hook, offload) =
            (("interface", &*one.name), hook.to_string(), offload.to_string());
        attached.push(sample([name, ("hook", &hook), ("offload", &offload)], true));
        let ended = one.dropped + one.consumed + one.served;
        let fates = [
            ("forwarded", one.fast.saturating_sub(ended)),
            ("dropped", one.dropped),
            ("consumed", one.consumed),
            ("served", one.served),
            ("linux", one.slow),
        ];
        packets.extend(fates.map(|(fate, count)| sample([name, ("fate", fate)], count)));
        let reasons = one.slow_by_reason.iter();
        slow.extend(reasons.map(|(why, &count)| sample([name, ("reason", why.name())], count)));
    }
    page.gauge("attached", "Interfaces that have a program", attached);
    page.counter(
        "packets",
        "Packets by the interface that received them, and by their fate",
        packets,
    );
    page.counter("slow_packets", "Packets that went to Linux, by reason", slow);
    let failed = plan.interfaces.iter().filter(|one| one.attach == Attach::Failed);
    let failed = failed.map(|one| sample([("interface", &one.name)], true));
    page.gauge("refused", "Interfaces whose hook could not be had", failed);
}

fn add_traffic(page: &mut Page, Overview { status, shadow, .. }: &Overview) {
    let counters = status.counters;
    let classes = [
        ("all", counters.all),
        ("tcp", counters.tcp),
        ("udp", counters.udp),
        ("icmp", counters.icmp),
        ("syn", counters.syn),
    ];
    let packets = classes.map(|(class, count)| sample([("class", class)], count.packets));
    page.counter("received_packets", "Packets on all attached interfaces", packets);
    let bytes = classes.map(|(class, count)| sample([("class", class)], count.bytes));
    page.counter("received_bytes", "The bytes of their frames", bytes);
    page.gauge("flows", "Distinct flows since the start, estimated", [sample([], status.flows)]);
    if let Some(shadow) = shadow {
        let paths = [("fast", shadow.fast), ("slow", shadow.slow)];
        let paths = paths.map(|(path, count)| sample([("path", path)], count));
        page.counter("shadow_packets", "Packets examined, by the path that they would take", paths);
        let disagreed = [sample([], shadow.disagreed)];
        page.counter("shadow_disagreements", "Packets that Linux treated otherwise", disagreed);
    }
}
