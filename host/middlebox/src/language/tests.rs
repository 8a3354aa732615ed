use proptest::prelude::*;

use super::*;

fn printed(line: &str) -> String {
    match line.parse() {
        Ok(Command::Add(rule)) => rule.to_string(),
        Ok(other) => format!("{other:?}"),
        Err(mistake) => mistake.to_string(),
    }
}

#[test]
fn rules_print_in_one_form() {
    for (written, form) in [
        (
            "VPP# MMB Add-Stateless IP4-TTL<0x10 !TCP-SYN drop 0.50 # few",
            "add ip-ttl < 16 ! tcp-syn drop 0.5",
        ),
        ("add ip-saddr == 10.1.2.3/16 accept", "add ip-saddr 10.1.0.0/16 accept"),
        ("add in Eth#0 out == drop drop", "add in Eth#0 out == drop drop"),
        ("add tcp-opt 2 1400 add tcp-opt 254 x102", "add tcp-opt-mss 1400 add tcp-opt 254 x0102"),
        ("add ip6-next 58 mod icmp-payload 0", "add ip6-next icmp mod icmp-payload x00"),
        (
            "add-stateful all mod ip-saddr 10.9.0.0/30",
            "add-stateful all map ip-saddr 10.9.0.0-10.9.0.3",
        ),
    ] {
        assert_eq!(printed(written), form);
    }
}

#[test]
fn a_mistake_is_marked_and_has_a_remedy() {
    assert_eq!(
        printed("add\ttcp-syn tcp-dprt 80 drop"),
        "there is no field \"tcp-dprt\"\n  add tcp-syn tcp-dprt 80 drop\n              ^^^^^^^^\n  try: tcp-dport"
    );
}

#[test]
fn fields_imply_their_protocols() {
    let versions = |line: &str| match line.parse() {
        Ok(Command::Add(rule)) => Vec::from_iter(rule.scope.versions()),
        _ => Vec::new(),
    };
    assert_eq!(versions("add tcp-dport 1 drop"), [Version::Ipv4]);
    assert_eq!(versions("add all mod ip6-hop-limit 1"), [Version::Ipv6]);
    assert_eq!(versions("add net-proto != ip drop"), [Version::Ipv6, Version::Other]);
    assert_eq!(versions("add net-proto udp-dport 1 drop"), [Version::Ipv4, Version::Ipv6]);
    for rivals in
        ["ip-ttl ip6-len", "udp-len tcp-win", "ip-proto udp tcp-syn", "net-proto ip6 ip-df"]
    {
        assert_eq!(versions(&format!("add {rivals} drop")), [], "{rivals}");
    }
}

fn word() -> impl Strategy<Value = String> {
    let names = Vec::from_iter(Field::all().iter().map(|field| field.name));
    let others =
        "! == != < >= tcp-opt tcp-opt-mss tcp-opt-sack 0 1 5 x0f 1-9 10.0.0.0/8 ::1 udp ip6 eth0";
    prop_oneof![
        8 => prop::sample::select(names).prop_map(String::from),
        8 => prop::sample::select(Vec::from_iter(others.split(' '))).prop_map(String::from),
        1 => ".{0,4}",
    ]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(20_000))]

    #[test]
    fn any_words_give_a_mistake_or_a_rule_that_parses_back(
        matches in prop::collection::vec(word(), 1..4),
        verb in prop::sample::select(&["accept", "drop", "mod", "add", "strip", "map", "shuffle"]),
        operands in prop::collection::vec(word(), 0..3),
    ) {
        let line = format!("add-stateful {} {verb} {}", matches.join(" "), operands.join(" "));
        match line.parse() {
            Ok(Command::Add(rule)) => prop_assert_eq!(rule.to_string().parse(), Ok(Command::Add(rule))),
            other => prop_assert!(other.unwrap_err().to_string().contains('^')),
        }
    }
}
