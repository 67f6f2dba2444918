use super::*;

#[test]
fn an_expression_means_what_it_means_in_go() {
    for (source, matched, unmatched) in [
        (r"^\d$", "1", "٣"),
        (r"^\w{1,253}$", "a_1", "é"),
        (r"^\s\S$", " \u{a0}", "\x0bx"),
        (r"^[\w-.]+$", "a-.", ","),
        (r"^[^\D]$", "1", "a"),
        (r"x{", "x{", "x"),
        (r"x{,2}", "x{,2}", "xx"),
        (r"^\Qa.*\E+$", "a.**", "ab"),
        (r"^[a&&b[~~]+$", "a&[~", "c"),
        (r"^[]a-]$", "]", "b"),
        (r"\<a\>\_", "<a>_", "a"),
        (r"(?i)^a(?-i:b)(?P<n>c)$", "AbC", "ABC"),
        (r"^\101\x42\x{43}$", "ABC", "abc"),
        (r"^\pL\p{^Greek}[[:digit:]]$", "αa1", "αα1"),
        (r"a\b", "aé", "ab"),
        (r"a$", "a", "a\n"),
    ] {
        let regex = compile(source).unwrap_or_else(|error| panic!("{source}: {error}"));
        assert_eq!((regex.is_match(matched), regex.is_match(unmatched)), (true, false), "{source}");
    }
}

#[test]
fn what_go_refuses_is_refused() {
    let deep = "(".repeat(10_000);
    for source in [
        "(",
        ")",
        "[a",
        "*a",
        "a|+",
        "a**",
        "a{2}{3}",
        "a{1001}",
        "(a{100}){11}",
        "a{3,2}",
        "(?=a)",
        "(?<!a)b",
        "(?x)a",
        r"(a)\1",
        r"\u0041",
        r"\Z",
        "\\",
        "[b-a]",
        r"[a-\d]",
        "[[:odd:]]",
        r"\p{Odd}",
        &deep,
    ] {
        assert!(compile(source).is_err(), "{source}");
    }
}

#[test]
fn a_crd_may_repeat_a_unicode_class_for_a_whole_name() {
    let pattern = super::Pattern::shared(r"^\pL{1,253}$").unwrap();
    assert!(pattern.is_match("é") && !pattern.is_match("1"));
}
