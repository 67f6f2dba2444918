mod common;

use std::io::Write;
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

/// YAML, and the JSON that kubectl makes of it.
const READINGS: &[(&str, &str)] = &[
    ("[yes, n, Off, yEs, 'on', ~, Null, nULL]", r#"[true,false,false,"yEs","on",null,null,"nULL"]"#),
    ("[0644, 0o17, 0x1F, -0b11, 1_000, +5, 089, 0x, 0x+1]", r#"[420,15,31,-3,1000,5,89,"0x","0x+1"]"#),
    (
        "[1e3, 1.0, 2.50, .5, 1., -.5e-1, 1e999, -inf, ., 1.2.3]",
        r#"[1000,1,2.5,0.5,1,-0.05,"1e999","-inf",".","1.2.3"]"#,
    ),
    ("[9223372036854775807, 9223372036854775808, 1e30]", "[9223372036854775807,9223372036854775808,1e30]"),
    ("[2024-01-02, 2024-01-02T03:04:05Z, '1', 1:30]", r#"["2024-01-02","2024-01-02T03:04:05Z","1","1:30"]"#),
    ("{on: a, 0x10: b, 1.50: c, 1e6: d, 'no': e}", r#"{"true":"a","16":"b","1.5":"c","1e+06":"d","no":"e"}"#),
    ("[!!str 1, !!int '2', !!float 3, !!binary aGk=, !mine 4]", r#"["1",2,3,"hi","4"]"#),
    ("[cat, -]", r#"["cat","-"]"#),
    ("'safe'# note", r#""safe""#),
    ("{\n\ta: 1,\n\tb: [\n\t\t2]}", r#"{"a":1,"b":[2]}"#),
    ("{a: , b: ''}", r#"{"a":null,"b":""}"#),
    ("[&a {p: 1, q: 1}, {<<: *a, q: 2}]", r#"[{"p":1,"q":1},{"p":1,"q":2}]"#),
    ("{q: 2, <<: {q: 1}}", r#"{"q":1}"#),
    ("{<<: [{p: 1}, {p: 2, q: 2}]}", r#"{"p":1,"q":2}"#),
    ("{'<<': {p: 1}}", r#"{"<<":{"p":1}}"#),
];

fn awkward_texts() -> Value {
    let words =
        "yes n ON Null ~ 0644 1e3 0x1F 1_0 .5 .inf 1:30 2024-01-02 << = - --- ? # *a &a !a %a @a [a] {a} a: é 😀";
    let others =
        ["", " a", "a ", "a: b", "a #b", "a\nb", "a\n\n b\n", "a\n\n", "\na", "\ta\n", "a\n---\n#b\n", "a\r\nb"];
    let long = "k".repeat(2000);
    let texts = words.split(' ').chain(others).chain(["\0\x7f\u{85}\u{2028}\u{feff}\"\\", &long]);
    texts.map(|text| (text, json!([text, { text: text }, [[], {}]]))).collect()
}

#[test]
fn scalars_and_merges_read_as_in_kubectl() {
    for (text, expected) in READINGS {
        assert_eq!(parse(text), Ok((json::parse(expected.as_bytes()).unwrap(), vec![])), "{text}");
    }
}

#[test]
#[ignore = "needs kubectl"]
fn kubectl_agrees_on_what_is_read_and_written() {
    let kubectl = |yaml: &str| {
        let mut child = Command::new("kubectl")
            .args(["label", "--local", "-f", "-", "-o", "json", "a=b"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("kubectl is on PATH");
        let document = format!("apiVersion: example.com/v1\nkind: Thing\nmetadata: {{name: a}}\n{yaml}");
        child.stdin.take().unwrap().write_all(document.as_bytes()).unwrap();
        json::parse(&child.wait_with_output().unwrap().stdout).unwrap()["spec"].take()
    };
    for (text, expected) in READINGS {
        assert_eq!(kubectl(&format!("spec: {text}")), json::parse(expected.as_bytes()).unwrap(), "{text}");
    }
    let read = kubectl(&to_string(&json!({ "spec": awkward_texts() })));
    for (text, expected) in awkward_texts().as_object().unwrap() {
        assert_eq!(&read[text], expected, "{text:?}");
    }
}

#[test]
fn awkward_text_reads_back() {
    assert_eq!(parse(&to_string(&awkward_texts())), Ok((awkward_texts(), vec![])));
}

#[test]
fn output_is_in_block_style() {
    let value = json!({"a": [{"b": 1, "c": "two\nlines\n"}, "on"], "d": {"e": "example.com/v1", "f": []}});
    assert_eq!(
        to_string(&value),
        "a:\n- b: 1\n  c: |\n    two\n    lines\n- \"on\"\nd:\n  e: example.com/v1\n  f: []\n"
    );
}

#[test]
fn json_is_read_too() {
    assert_eq!(parse("{\n\t\"a\":\"\\ud83d\\ude00\\/\"}").unwrap().0, json!({"a": "😀/"}));
}

#[test]
fn duplicate_keys_are_noted_by_path_and_the_last_wins() {
    let (value, duplicates) = parse("a:\n- b: 1\n  b: 2\nyes: 1\ntrue: 3\n").unwrap();
    assert_eq!(value, json!({"a": [{"b": 2}], "true": 3}));
    assert_eq!(duplicates, ["a[0].b", "true"]);
    let under_a_huge_key = format!("? {}\n: {{{}}}", "k".repeat(100_000), "a: 1, ".repeat(50));
    assert_eq!(parse(&under_a_huge_key).unwrap().1.len(), 1);
}

#[test]
fn bad_text_is_refused_with_its_line_and_cause() {
    let bomb =
        (1..30).fold("a0: &a0 [x, x]".to_owned(), |text, n| format!("{text}\na{n}: &a{n} [*a{0}, *a{0}]", n - 1));
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(100));
    let deep_by_alias = format!("a: &a {0}{1}\nb: {0}*a{1}", "[".repeat(200), "]".repeat(200));
    for (text, expected) in [
        ("a: 1\n---\nb: 2", "line 3: a second document"),
        ("a: 1\nb: .inf", "line 2: JSON has no infinite"),
        ("a: &a [*a]", "line 1: the alias is inside"),
        ("a: 1\n~: 2", "line 2: a key must be"),
        ("[a]: 2", "line 1: a key must be"),
        ("a:\n  <<: 1", "line 2: `<<` takes a mapping"),
        ("a: !!int b", "line 1: the value is not a !!int"),
        ("a: 1\nb: c: d", "line 2: "),
        (&bomb, "aliases expand"),
        (&wide, "line 2: aliases expand"),
        (&deep_by_alias, "line 2: nested more than"),
    ] {
        let error = parse(text).unwrap_err().to_string();
        assert!(error.contains(expected), "{expected}: {error}");
    }
}

#[test]
fn nesting_past_the_limit_is_refused() {
    for (open, close) in [("[", "]"), ("- ", ""), ("{a: ", "}")] {
        let nested = |levels| open.repeat(levels) + "1" + &close.repeat(levels);
        assert_eq!(json::depth(&parse(&nested(json::MAX_DEPTH)).unwrap().0), json::MAX_DEPTH);
        assert!(parse(&nested(json::MAX_DEPTH + 1)).is_err() && parse(&nested(100_000)).is_err());
    }
}

#[test]
fn documents_know_the_line_of_each_field() {
    let text = "---\n# nothing\n---\na: |\n  ---\n---\nb:\n  c.d:\n  - 1\n  - e: 2\n    f: 3\n---\n";
    let documents: Vec<_> = documents(text).map(Result::unwrap).collect();
    assert_eq!((documents.len(), &documents[0].value), (2, &json!({"a": "---\n"})));
    for (path, line) in [("", 7), ("b.c.d", 8), ("b.c.d[0]", 9), ("b.c.d[1].f", 11), ("b.c.d[1].absent", 10)] {
        assert_eq!(documents[1].line_of(path), line, "{path}");
    }
}

fn values() -> impl Strategy<Value = Value> {
    let text = || prop_oneof!["(?s).{0,8}", "[-a0eyn:#. \n'\"|]{0,6}"];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        prop::num::f64::NORMAL.prop_map(|real| json::parse(json::to_string(&real.into()).as_bytes()).unwrap()),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_written_reads_back(value in values()) {
        prop_assert_eq!(parse(&to_string(&value)), Ok((value, vec![])));
    }
}
