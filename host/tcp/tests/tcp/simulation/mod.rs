//! Seeded runs over a bad network. `SHUNT_TCP_RUNS` sets how many; `SHUNT_TCP_SEED` plays one,
//! and prints its packets.

mod foreign;
mod host;
mod network;
mod user;

use std::panic::{AssertUnwindSafe, catch_unwind};

use shunt_tcp::{Config, Micros};

use self::foreign::Foreign;
use self::host::{Host, Ours};
use self::network::{Network, Path, Tally};
use self::user::{Manner, User};
use crate::packet::addresses;
use crate::random::Random;
use crate::{MS, SECOND};

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("a number"))
}

/// Plays the seeds, and checks that together they met everything in `expected`.
fn for_seeds(runs: u64, expected: &[&str], mut play: impl FnMut(&mut Random) -> Tally) {
    let chosen = variable("SHUNT_TCP_SEED");
    let runs = variable("SHUNT_TCP_RUNS").unwrap_or(runs);
    let (mut total, mut failed) = (Tally::default(), Vec::new());
    for seed in chosen.map_or(0..runs, |seed| seed..seed + 1) {
        match catch_unwind(AssertUnwindSafe(|| play(&mut Random(seed)))) {
            Ok(tally) => tally.0.into_iter().for_each(|(name, count)| total.add(name, count)),
            Err(_) => failed.push(seed),
        }
        if failed.len() == 10 {
            break;
        }
    }
    println!("{total:?}");
    assert!(failed.is_empty(), "set SHUNT_TCP_SEED to one of {failed:?}");
    for name in expected.iter().filter(|_| chosen.is_none()) {
        assert!(total.0.get(name) > Some(&(runs / 50)), "too few of: {name}");
    }
}

/// Runs until no packet is under way and no timer is set. A host gets a turn only when a packet
/// arrives or it asked for one, so a missing event or timer shows as a stall.
fn run(mut hosts: [&mut dyn Host; 2], path: Path, start: Micros, random: &mut Random) -> Tally {
    let is_traced = variable("SHUNT_TCP_SEED").is_some();
    if is_traced {
        println!("{path:?}");
    }
    let mut network = Network::new(path, random.next());
    network.is_traced = is_traced;
    let mut deadlines = [Some(start); 2];
    for turn in 0.. {
        let wakes = [0, 1].map(|side| {
            [deadlines[side], network.next_arrival(side)].map(|time| Some((time?, side)))
        });
        let Some((now, side)) = wakes.into_iter().flatten().flatten().min() else { break };
        assert!(turn < 1_000_000 && now - start < 3600 * SECOND, "no end after {turn} turns");
        for packet in hosts[side].turn(now, network.arrivals(side, now)) {
            network.send(side, now, packet);
        }
        deadlines[side] = hosts[side].deadline(now).map(|due| due.max(now + 5));
    }
    for host in &mut hosts {
        host.finish(&mut network.tally);
    }
    network.tally
}

fn random_host(random: &mut Random, start: Micros, users: Vec<User>, is_server: bool) -> Ours {
    let sizes = [(1000, 3000), (3000, 20_000), (20_000, 100_000), (100_000, 1 << 20)];
    let mut size = || {
        let (least, most) = random.pick(&sizes);
        random.within(least..=most) as usize
    };
    let (send_buffer, receive_buffer) = (size(), size());
    let secret = u128::from(random.next()).to_le_bytes();
    let memory = random.pick(&[200_000, 1 << 28]);
    let config = Config { send_buffer, receive_buffer, memory, secret, ..Config::default() };
    let mut host = Ours::new(config, start, users, is_server, random.next());
    host.congestion = random.pick(&[0, 0, 10, 60]);
    host.tap.mtu = Some(random.pick(&[1280, 1500, 1500, 1500, 9000]));
    host
}

fn random_users(random: &mut Random, is_ipv6: bool, port: u16) -> [User; 2] {
    let mut ends = addresses(is_ipv6);
    ends[0].set_port(port);
    let lengths = [(); 2].map(|()| {
        let most = random.pick(&[0, 100, 5000, 40_000, 200_000]);
        random.within(0..=most)
    });
    let mut users = User::pair(ends, lengths, random);
    for user in &mut users {
        user.pauses = random.pick(&[0, 0, 1, 3]);
    }
    let special = random.pick(&[Manner::HalfCloses, Manner::Answers, Manner::Leaves]);
    users[random.pick(&[0, 1])].manner = special;
    users
}

/// Some runs start just before 32 bits of microseconds or of milliseconds wrap.
fn random_start(random: &mut Random) -> Micros {
    random.pick(&[SECOND, 1 << 32, MS << 32, 1 << 50]) - random.within(0..=SECOND)
}

const FAULTS: [&str; 9] = [
    "lost",
    "lost in a burst",
    "reordered",
    "duplicated",
    "retransmissions",
    "timeouts",
    "SACKs",
    "zero windows",
    "full wires",
];

#[test]
fn two_stacks_deliver_every_byte() {
    let expected =
        [&FAULTS[..], &["corrupted", "bad segments", "window probes", "too big", "swallowed"]]
            .concat();
    for_seeds(4000, &expected, |random| {
        let (start, is_ipv6) = (random_start(random), random.percent(50));
        let ports = 40_000..40_000 + random.pick(&[1, 1, 2, 5]);
        let (clients, servers) =
            ports.map(|port| random_users(random, is_ipv6, port).into()).unzip();
        let mut client = random_host(random, start, clients, false);
        let mut server = random_host(random, start, servers, true);
        run([&mut client, &mut server], Path::random(random), start, random)
    });
}

#[test]
fn smoltcp_is_understood_as_client_and_as_server() {
    for_seeds(1000, &FAULTS, |random| {
        let (is_server, is_ipv6) = (random.percent(50), random.percent(50));
        let mut users = random_users(random, is_ipv6, 40_000);
        users.rotate_left(is_server.into());
        let [user, other] = users;
        let mut ours = random_host(random, 0, vec![user], is_server);
        let mut theirs = Foreign::new(0, other, !is_server, random);
        // smoltcp does not discover the path's MTU, and its host parses what arrives.
        let path = Path { mtu: None, corruption: 0, ..Path::random(random) };
        run([&mut ours, &mut theirs], path, 0, random)
    });
}

/// The simulated time that a download of 1 MB takes, and the payload sent for it.
fn download(path: &Path, seed: u64) -> (Micros, u64) {
    let random = &mut Random(seed);
    let [client, server] = User::pair(addresses(false), [0, 1_000_000], random);
    let mut client = Ours::new(Config::default(), 0, vec![client], false, seed);
    let mut server = Ours::new(Config::default(), 0, vec![server], true, seed);
    let tally = run([&mut client, &mut server], path.clone(), 0, random);
    (client.users[0].closed_at.unwrap(), tally.0["payload bytes"])
}

#[test]
fn a_clean_path_needs_no_retransmission_and_few_round_trips() {
    let (time, payload) = download(&Path { delay: 10 * MS, ..Path::default() }, 0);
    assert_eq!(payload, 1_000_000);
    assert!(time <= 13 * 20 * MS, "{time} µs");
}

/// Reno carries 1.22 / sqrt(loss) segments a round trip (Mathis et al.), so these 691 segments
/// take 2.5 s. A stack that left each loss to a timeout of 200 ms would take 7 s more.
#[test]
fn recovery_from_five_percent_loss_is_quick_and_frugal() {
    let path = Path { delay: 10 * MS, loss: 5, ..Path::default() };
    let (mut times, payloads): (Vec<_>, Vec<_>) = (0..60).map(|seed| download(&path, seed)).unzip();
    times.sort();
    let mean_payload = payloads.iter().sum::<u64>() / 60;
    println!("median {} µs, longest {} µs, mean payload {mean_payload}", times[30], times[59]);
    assert!(times[30] < 5 * SECOND && times[59] < 12 * SECOND, "{times:?}");
    assert!(mean_payload < 1_080_000, "{payloads:?}");
}
