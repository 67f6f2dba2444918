use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::JsonPath;

const OBJECT: &str = r#" {"z": null, "a.b/c": 1, "list": [10, 20, 30], "none": [], "deep": {"er": {"est": "x"}},
    "rows": [{"k": "A", "n": 1, "r": 0.5}, {"k": "B)", "n": 2, "on": true}, {"k": "\u003c", "n": 3, "on": false}]} "#;

#[test]
fn a_path_finds_what_kubernetes_finds_first() {
    for (path, expected) in [
        (".deep.er.est", Some(r#""x""#)),
        (".deep['er'].est", Some(r#""x""#)),
        (".deep.*.est", Some(r#""x""#)),
        ("..est", Some(r#""x""#)),
        (".z", Some("null")),
        (".z.y", None),
        (r".a\.b/c", Some("1")),
        (r"['a\.b/c']", Some("1")),
        ("['a.b/c']", None),
        (".list[1]", Some("20")),
        (".list[-1]", Some("30")),
        (".list[*]", Some("10")),
        (".list[-2:]", Some("20")),
        (".list[2, 0]", Some("30")),
        (".list[0,3]", None),
        (".list[1:9]", None),
        (".list[::0]", None),
        (".list[-9223372036854775808]", None),
        (".none[*]", None),
        (".deep[0]", None),
        (".rows[*].on", Some("true")),
        (r#".rows[?(@.k=="B)")].n"#, Some("2")),
        (r".rows[?(@.k == '\x3c')].n", Some("3")),
        (".rows[?(@.n>=2)].k", Some(r#""B)""#)),
        (".rows[?(@.r<0.75)].n", Some("1")),
        (".rows[?(@.on!=true)].n", Some("3")),
        (".rows[?(@.on)].n", Some("2")),
        (".rows[?(@.n<1.5)].n", None),
        (".rows[?(@.n=1)].n", None),
        (".rows[?(@.k==A)].n", None),
        (".list[?(@>10)]", Some("20")),
    ] {
        assert_eq!(JsonPath::parse(path).unwrap().first(OBJECT), expected, "{path}");
    }
}

#[test]
fn a_malformed_path_is_refused() {
    for path in [".a[", ".a[x]", r#".a["b"]"#, ".a[1:2:3:4]", ".a[?(@.b]", ".a[?(@.b)", "....a", ".a,b", r".a\", "'a"] {
        assert!(JsonPath::parse(path).is_err(), "{path}");
    }
}

#[test]
fn a_search_that_multiplies_its_values_gives_up() {
    let nested = format!("{}1{}", "[".repeat(60), "]".repeat(60));
    assert_eq!(JsonPath::parse(&"[0]".repeat(60)).unwrap().first(&nested), Some("1"));
    assert_eq!(JsonPath::parse(&"[0,0]".repeat(60)).unwrap().first(&nested), None);
    assert_eq!(JsonPath::parse(&"..[0]".repeat(30)).unwrap().first(&nested), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_a_path_finds_is_json(path in r#"(\.rows|\.list|\[\?\(|\)\]|[.@*,:'"\\é<=01\[\]-]){0,8}"#) {
        if let Ok(parsed) = JsonPath::parse(&path) && let Some(found) = parsed.first(OBJECT) {
            prop_assert!(crate::object::json::parse(found.as_bytes()).is_ok(), "{path}: {found}");
        }
    }
}
