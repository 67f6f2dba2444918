use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ring::digest::{SHA256, digest};
use serde_json::json;

use super::*;
use crate::object::json::Value;

fn file(path: &str) -> String {
    std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// What Go made of every kind, in the oldest release and the newest: a name, the digest of the JSON, and the protobuf.
static SAMPLES: std::sync::LazyLock<Vec<(String, String, Vec<u8>)>> = std::sync::LazyLock::new(|| {
    let sample = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        (words[0].to_owned(), words[1].to_owned(), BASE64_STANDARD.decode(words[2]).unwrap())
    };
    (file("tests/data/builtin-objects.txt") + &file("tests/data/builtin-objects-newest.txt"))
        .lines()
        .map(sample)
        .collect()
});

/// An object of the core group with one value in it, at a path in which `0` is a list's item.
fn holding(kind: &str, path: &str, value: Value) -> Map {
    let wrap = |value, name: &str| if name == "0" { json!([value]) } else { json!({name: value}) };
    let mut object = path.rsplit('/').fold(value, wrap).as_object().unwrap().clone();
    object.extend([("apiVersion".into(), "v1".into()), ("kind".into(), kind.into())]);
    object
}

fn envelope(kind: &str, object: &[u8]) -> Vec<u8> {
    let mut out = MAGIC.to_vec();
    wire::put_nested(&mut out, 1, |out| {
        wire::put_bytes(out, 1, b"v1");
        wire::put_bytes(out, 2, kind.as_bytes());
    });
    wire::put_bytes(&mut out, 2, object);
    out
}

#[test]
fn what_kube_apiserver_stored_reads_as_it_answered_and_is_written_as_it_stored() {
    let mut checked = 0;
    for line in (file("conformance/stored/built-in.jsonl") + &file("conformance/stored/events.jsonl")).lines() {
        let case = json::parse(line.as_bytes()).unwrap();
        let stored = BASE64_STANDARD.decode(case["value"].as_str().unwrap()).unwrap();
        if !stored.starts_with(MAGIC) || case["json"]["apiVersion"] == "events.k8s.io/v1" {
            continue;
        }
        let mut read = decode(&with_version(&stored, &case["mod_revision"].to_string()).unwrap()).unwrap();
        default_on_read(&mut read.tree);
        assert_eq!((&Value::from(read.tree), read.unknown), (&case["json"], None));
        let written = encode(&decode(&stored).unwrap().tree).unwrap();
        assert_eq!(written.escape_ascii().to_string(), stored.escape_ascii().to_string());
        checked += 1;
    }
    assert_eq!(checked, 29);
}

#[test]
fn every_field_of_every_kind_reads_and_is_written_as_in_go() {
    assert!(SAMPLES.len() > 200);
    for (name, expected, stored) in SAMPLES.iter() {
        let Unpacked { tree, unknown } = decode(stored).unwrap_or_else(|why| panic!("{name}: {why}"));
        assert_eq!(unknown, None, "{name}");
        assert_eq!(unknown_type(stored), None, "{name}");
        assert!(encode(&tree).unwrap() == *stored, "{name}");
        let text = json::to_string(&tree.into());
        let hex: String = digest(&SHA256, text.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(&hex, expected, "{name}: {text}");
        assert_eq!(decode(&with_version(stored, "7").unwrap()).unwrap().tree["metadata"]["resourceVersion"], "7");
    }
}

#[test]
fn a_quantity_is_stored_as_in_go() {
    for (given, stored) in file("tests/data/quantities.txt").lines().map(|line| line.split_once(' ').unwrap()) {
        assert_eq!(quantity::stored_form(given).unwrap(), stored, "{given}");
    }
}

#[test]
fn what_go_takes_is_taken() {
    for (kind, path, given, read) in [
        ("Pod", "spec/overhead/cpu", json!(0.5), json!("500m")),
        ("Pod", "spec/overhead/cpu", json!(" 1024Mi "), json!("1Gi")),
        ("Pod", "spec/overhead/cpu", json!(null), json!("0")),
        ("Pod", "spec/containers", json!([]), json!(null)),
        ("Pod", "spec/containers/0", json!(null), json!({"name": "", "resources": {}})),
        ("Pod", "metadata/labels/a", json!(null), json!("")),
        ("Pod", "status/startTime", json!("1969-12-31T23:00:00.9-00:30"), json!("1969-12-31T23:30:00Z")),
        ("Pod", "status/startTime", json!("9999-12-31T23:59:59Z"), json!("9999-12-31T23:59:59Z")),
        ("Event", "lastTimestamp", json!("0001-01-01T00:00:00Z"), json!(null)),
        ("Event", "eventTime", json!("1969-01-01T01:00:00.250000+01:00"), json!("1969-01-01T00:00:00.250000Z")),
        ("Secret", "data/a", json!("aG\nk="), json!("aGk=")),
        ("Secret", "data/a", json!([104, 105]), json!("aGk=")),
        ("Secret", "data/a", json!(null), json!("")),
        ("Service", "spec/ports/0/targetPort", json!(null), json!(0)),
    ] {
        let tree = Value::from(decode(&encode(&holding(kind, path, given)).unwrap()).unwrap().tree);
        assert_eq!(tree.pointer(&format!("/{path}")), Some(&read), "{path}");
    }
}

#[test]
fn a_refusal_names_the_field_and_never_the_value() {
    for (kind, path, given, place) in [
        ("Secret", "data/a", json!("hunter2!"), "data[a]: "),
        ("Secret", "data", json!("hunter2"), "data: "),
        ("Secret", "colour", json!("hunter2"), "colour: unknown"),
        ("Pod", "spec/volumes/0/colour", json!("hunter2"), "spec.volumes[0].colour: unknown"),
        ("Pod", "spec/volumes/0/nfs/readOnly", json!("hunter2"), "spec.volumes[0].nfs.readOnly: "),
        ("Pod", "spec/priority", json!(1_i64 << 31), "spec.priority: "),
        ("Pod", "spec/priority", json!(1.5), "spec.priority: "),
        ("Pod", "spec/overhead/cpu", json!("hunter2"), "spec.overhead[cpu]: "),
        ("Pod", "status/startTime", json!("2020-02-30T00:00:00Z"), "status.startTime: "),
        ("Event", "eventTime", json!("2020-01-01T00:00:00Z"), "eventTime: "),
        ("Widget", "spec", json!("hunter2"), "there is no protobuf schema"),
    ] {
        let why = encode(&holding(kind, path, given)).unwrap_err();
        assert!(why.starts_with(place) && !why.contains("hunter2"), "{why}");
    }
}

#[test]
fn an_unknown_field_is_reported_and_survives_a_new_version() {
    let stored = envelope("Pod", b"\x12\x07\x12\x00\x12\x03\x98\x06\x01");
    for bytes in [with_version(&stored, &"9".repeat(200)).unwrap(), stored] {
        assert_eq!(decode(&bytes).unwrap().unknown.unwrap(), "spec.containers[1]: protobuf field 99");
    }
}

#[test]
fn managed_fields_are_written_in_the_order_of_their_keys_values() {
    let text = r#"{".":{},"k:{\"port\":80}":{"f:a":{}},"k:{\"port\":443}":{},"v:\"a\"":{},"v:\"a!\"":{}}"#;
    assert_eq!(fields_v1::text(&json::parse(text.as_bytes()).unwrap()), text);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn damaged_bytes_are_refused_or_read_as_something_that_can_be_stored(
        sample: prop::sample::Index,
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..3),
    ) {
        let mut stored = sample.get(&SAMPLES).2.clone();
        damage.into_iter().for_each(|(place, byte)| *place.get_mut(&mut stored) = byte);
        let spliced = with_version(&stored, "1");
        if let Ok(read) = decode(&stored) {
            prop_assert!(decode(&spliced.unwrap()).is_ok());
            prop_assert_eq!(decode(&encode(&read.tree).unwrap()).unwrap().unknown, None);
        }
    }

    #[test]
    fn what_is_written_reads_back(text in ".{1,300}", integer: i64, key in "[a-z]+") {
        let metadata = json!({"name": text, "deletionGracePeriodSeconds": integer, "labels": {key: text}});
        let object = holding("ConfigMap", "metadata", metadata);
        prop_assert_eq!(decode(&encode(&object).unwrap()).unwrap().tree, object);
    }
}
