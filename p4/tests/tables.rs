//! Tables by name, on the shipped stages, which need no compiler.

use std::collections::BTreeSet;

use shunt_p4::{Contents, SHIPPED, Schema, TableChange, compile};

struct Stage {
    schema: Schema,
    contents: Contents,
}

impl Stage {
    fn new(name: &str) -> Self {
        let object = compile(name.as_ref()).expect("it is shipped").object;
        let schema = Schema::of(&object).expect("it is whole").expect("it is from P4");
        Self { contents: schema.initial(), schema }
    }

    fn load(&mut self, text: impl AsRef<[u8]>) -> Result<(), String> {
        let changes = TableChange::parse_lines(text.as_ref());
        let outcome = changes.and_then(|changes| self.schema.change(&mut self.contents, &changes));
        outcome.map_err(|error| error.to_string())
    }

    fn entries(&self, table: &str) -> Vec<String> {
        self.schema.list(&self.contents, Some(table)).expect("it has the table").remove(0).entries
    }
}

#[test]
fn contents_fit_the_maps_of_each_shipped_stage() {
    let names: Vec<&str> = SHIPPED.iter().map(|stage| stage.0).collect();
    assert_eq!(names, ["acl", "amplification", "dscp", "protocols"]);
    for (name, _, object) in SHIPPED {
        let Stage { schema, contents } = Stage::new(name);
        let maps = shunt_loader::MapDefinition::all_in(object).unwrap();
        let counters = schema.counters().into_iter().map(|(_, map)| map);
        let known: BTreeSet<String> = contents.keys().cloned().chain(counters).collect();
        assert_eq!(known, maps.iter().map(|map| map.name.clone()).collect());
        for map in &maps {
            for (key, value) in contents.get(&map.name).into_iter().flatten() {
                assert_eq!((key.len() as u32, value.len() as u32), (map.key_size, map.value_size));
            }
        }
    }
}

#[test]
fn values_are_listed_in_one_form() {
    for (table, typed, listed) in [
        ("ipv4", "headers.ipv4.source=10.0.0.1 acl.deny", "source=10.0.0.1 deny"),
        ("ipv4", "source=0x0a000000/255.0.0.0 deny", "source=10.0.0.0/8 deny"),
        ("ipv4", "source=10.0.0.1/255.0.0.255 deny", "source=10.0.0.1/255.0.0.255 deny"),
        ("ipv4", "priority=7 protocol=17 permit", "protocol=udp priority=7 permit"),
        ("ipv4", "protocol=TCP source_port=1024/6 deny", "source_port=1024/6 protocol=tcp deny"),
        ("ipv4", "source_port=1/0x3 deny", "source_port=0x1/0x3 deny"),
        ("ipv4", "source=0.0.0.0/0 deny", "deny"),
        ("ipv6", "destination=2001:DB8:0::/33 deny", "destination=2001:db8::/33 deny"),
    ] {
        let mut acl = Stage::new("acl");
        acl.load(format!("add {table} {typed}")).unwrap();
        assert_eq!(acl.entries(table), [listed]);
        acl.load(format!("delete {table} {listed}")).unwrap();
        assert_eq!(acl.contents, acl.schema.initial());
    }
}

#[test]
fn a_bad_line_is_named_and_nothing_changes() {
    for (stage, line, why) in [
        ("acl", "insert ipv4 deny", "expected add, delete, default or clear, found `insert`"),
        ("acl", "add", "add needs a table's name"),
        ("acl", "clear ipv4 now", "clear takes only a table"),
        ("acl", "add ip deny", "there is no table `ip`"),
        ("acl", "add ipv4 sorce=10.0.0.1 deny", "did you mean `source`?"),
        ("acl", "add ipv4 source=::1 deny", "source: expected an IPv4 address, found `::1`"),
        ("acl", "add ipv4 source=10.0.0.1/8 deny", "did you mean 10.0.0.0/8?"),
        ("acl", "add ipv4 source=10.0.0.0/33 deny", "expected a length up to 32"),
        ("acl", "add ipv4 source=10.0.0.0/ deny", "expected a length up to 32"),
        ("acl", "add ipv4 source_port=65536 deny", "a number from 0 to 65535"),
        ("acl", "add ipv4 source_port=-1 deny", "a number from 0 to 65535"),
        ("acl", "add ipv4 priority=65536 deny", "a number from 0 to 65535"),
        ("acl", "add ipv4 protocol=6 protocol=17 deny", "protocol is given twice"),
        ("acl", "add ipv4 protocol=6", "the action is missing; expected one of permit, deny"),
        ("acl", "add ipv4 deny protocol=6", "deny: there is no parameter `protocol`"),
        ("acl", "delete ipv4 protocol=6", "it has no entry `protocol=6`"),
        ("amplification", "add services drop", "source_port=VALUE is missing"),
        ("amplification", "add services source_port=0/8 drop", "it is matched exactly"),
        ("amplification", "add services source_port=1 limit", "limit needs bytes=VALUE"),
        ("amplification", "add services source_port=1 limit 5", "expected PARAMETER=VALUE"),
        ("amplification", "add services source_port=1 NoAction", "only be the default action"),
        ("amplification", "add services source_port=1 priority=1 drop", "no field `priority`"),
    ] {
        let good = if stage == "acl" { "default ipv4 deny" } else { "clear services" };
        let mut stage = Stage::new(stage);
        let error = stage.load(format!("{good}\n\n{line}\n")).unwrap_err();
        assert!(error.starts_with("line 3: ") && error.contains(why), "{line}: {error}");
        assert_eq!(stage.contents, stage.schema.initial());
    }
}

#[test]
fn files_are_read_as_people_save_them() {
    let clean = "add ipv4 protocol=udp deny\nadd ipv4 source=10.0.0.0/16 permit\n";
    let marked = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for bytes in [
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.clone().into_bytes(),
        clean.replace(' ', "\t ").trim_end().into(),
        clean.replace('\n', " # für später\r").into(),
    ] {
        let mut acl = Stage::new("acl");
        acl.load(bytes).unwrap();
        assert_eq!(acl.entries("ipv4"), ["source=10.0.0.0/16 permit", "protocol=udp deny"]);
    }
}

#[test]
fn a_listing_loads_back() {
    let (mut first, mut second) = (Stage::new("amplification"), Stage::new("amplification"));
    let lines = "add trusted_ipv6 source=::1 trust\nadd services source_port=53 limit bytes=512\n\
        default services limit bytes=1400";
    first.load(lines).unwrap();
    let listings = first.schema.list(&first.contents, None).unwrap();
    second.load(listings.iter().map(ToString::to_string).collect::<String>()).unwrap();
    assert_eq!(first.contents, second.contents);
    assert!(second.entries("services").contains(&"source_port=53 limit bytes=512".into()));
}

#[test]
fn a_full_table_still_takes_a_new_action() {
    let mut stage = Stage::new("amplification");
    let line = |port| format!("add services source_port={port} drop\n");
    stage.load(format!("clear services\n{}", (0..256).map(line).collect::<String>())).unwrap();
    assert!(stage.load(line(256)).unwrap_err().contains("full, with 256 entries"));
    stage.load("add services source_port=1 limit bytes=9").unwrap();
}

#[test]
fn a_mask_frees_its_place_with_its_last_entry_and_moves_no_other() {
    let mut acl = Stage::new("acl");
    let line = |length| format!("add ipv6 source=::/{length} deny\n");
    acl.load((1..=32).map(line).collect::<String>()).unwrap();
    assert!(acl.load(line(33)).unwrap_err().contains("32 combinations of masks"));
    let before = acl.contents["acl_ipv6_masks"].clone();
    acl.load(format!("delete ipv6 source=::/5\n{}", line(33))).unwrap();
    let changed = before.iter().filter(|(at, mask)| acl.contents["acl_ipv6_masks"][*at] != **mask);
    assert_eq!((changed.count(), acl.entries("ipv6").len()), (1, 32));
}

#[test]
fn carrying_over_keeps_what_the_operator_changed() {
    let mut stage = Stage::new("amplification");
    let lines = "delete services source_port=19\nadd services source_port=53 drop\n\
        add services source_port=7 drop\ndefault services limit bytes=1400";
    stage.load(lines).unwrap();
    let Stage { schema, contents } = &stage;
    assert_eq!(schema.carry_over(schema, contents), (contents.clone(), Vec::new()));

    let other = Stage::new("acl");
    let (carried, warnings) = other.schema.carry_over(schema, contents);
    assert_eq!((carried, warnings.len()), (other.contents, 1));
    assert!(
        warnings[0].starts_with("table services: could not keep `limit bytes=1400` and 2 more")
    );
}

#[test]
fn a_damaged_object_is_an_error() {
    let object = compile("acl".as_ref()).unwrap().object;
    let at = object.windows(9).position(|window| window == b"\"bits\":32").unwrap();
    for damage in [b"\"bits\": 0", b"\"bits\":::"] {
        let damaged = [&object[..at], damage, &object[at + 9..]].concat();
        assert!(Schema::of(&damaged).unwrap_err().to_string().contains("damaged"));
    }
    assert!(Schema::of(&object[..200]).is_err());
}
