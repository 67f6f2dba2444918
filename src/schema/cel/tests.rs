use super::budget::{Error, Result};
use super::eval::Machine;
use super::value::Val;
use super::{bind, shape};
use crate::schema::Type;

const TRUTHS: &str = include_str!("truths.cel");

fn evaluate(source: &str) -> Result<bool> {
    let compiled = bind::compile(source, &shape::ANY, Type::Boolean).map_err(Error::Other)?;
    Machine::default().run(&compiled.program, Val::Null, Val::Null)?.as_bool()
}

#[test]
fn the_language_and_its_libraries_answer_as_in_kubernetes() {
    let wrong = TRUTHS.lines().skip(1).map(|line| (line, evaluate(line))).filter(|(_, answer)| *answer != Ok(true));
    assert_eq!(wrong.collect::<Vec<_>>(), []);
}

#[test]
fn a_failure_names_its_cause() {
    for (source, cause) in [
        ("9223372036854775807 + 1 > 0", "integer overflow"),
        ("0u - 1u > 0u", "integer overflow"),
        ("1 / 0 == 1 && true", "division by zero"),
        ("1 + 1.0 > 0", "no such overload"),
        ("[1][1] == 1", "index out of bounds: 1"),
        ("{'a': 1}.b == 1", "no such key: b"),
        ("'é'.substring(2) == ''", "index out of range"),
        ("int(1e19) > 0", "type conversion error"),
        ("[0.0 / 0.0, 1.0].sort() == []", "comparable"),
        ("[1, 2].transformMapEntry(i, n, {0: n}) == {}", "already exists"),
        ("'a'.matches('(' + '')", "clos"),
        ("1 +", "character 4: expected a value"),
        ("'é", "not closed"),
        ("9223372036854775808 > 0", "out of range"),
        ("other.name == 1", "unknown variable 'other.name'"),
        ("self.shout()", "unknown method 'shout'"),
        ("size(1, 2) == 1", "wrong number of arguments"),
        ("true || self.matches('(')", "invalid regular expression"),
        ("true || duration('1 day') == self", "invalid duration"),
        ("true || self.getHours('Europe/Atlantis') == 1", "time zone"),
        ("'text'", "must evaluate to a boolean"),
    ] {
        let error = evaluate(source).unwrap_err().to_string();
        assert!(error.contains(cause), "{source}: {error}");
    }
}

#[test]
fn an_expression_cut_short_anywhere_does_not_panic() {
    let cuts = TRUTHS.lines().flat_map(|line| line.char_indices().map(|(at, _)| &line[..at]));
    assert!(cuts.filter(|cut| evaluate(cut).is_err()).count() > 1000);
}

#[test]
fn depth_is_limited() {
    let nested = |open: &str, close: &str, depth| format!("{}true{}", open.repeat(depth), close.repeat(depth));
    for (open, close) in
        [("(", ")"), ("dyn(", ")"), ("!!", ""), ("", "==true"), ("[1].all(n,", ")"), ("false?true:", "")]
    {
        assert_eq!(evaluate(&nested(open, close, 98)), Ok(true), "{open}{close}");
        assert!(evaluate(&nested(open, close, 5000)).unwrap_err().to_string().contains("more than"), "{open}{close}");
    }
    assert_eq!(evaluate(&nested("", "==true", 250)), Ok(true));
    assert_eq!(evaluate(&nested("", "&&true", 5000)), Ok(true));
}

#[test]
fn work_and_sizes_are_limited() {
    for source in [
        "[lists.range(5000)].all(l, l.all(a, l.all(b, true))) || true".to_owned(),
        "size(lists.range(9223372036854775807)) > 0".to_owned(),
        format!("size(['ab']{}) > 0", ".map(s, s + s)".repeat(60)),
        format!("size(['aaaaaaaa']{}) > 0", ".map(s, s.replace('a', s))".repeat(8)),
        format!("[1]{}.all(l, l == l)", ".map(l, [l, l])".repeat(60)),
    ] {
        assert_eq!(evaluate(&source), Err(Error::Exhausted), "{source}");
    }
}

#[test]
fn set_operations_take_linear_steps() {
    assert_eq!(evaluate("[lists.range(50000)].all(l, sets.equivalent(l, l.reverse().distinct()))"), Ok(true));
}
