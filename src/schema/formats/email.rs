//! One address of RFC 5322, as Go's `net/mail` reads it: bare, with a display name, or as a group of one.

use std::sync::LazyLock;

use regex::Regex;

pub fn is_address(text: &str) -> bool {
    static SHAPE: LazyLock<Regex> = LazyLock::new(|| {
        let letter = r#"[^\x00-\x20\x7f()<>\[\]:;@\\,".]"#;
        let quoted = r#"(?:[^\x00-\x08\x0a-\x1f\x7f"\\]|\\[^\x00-\x08\x0a-\x1f\x7f])"#;
        let dotted = format!(r"{letter}+(?:\.{letter}+)*");
        let address = format!(r#"[ \t]*(?:{dotted}|"{quoted}+")@[ \t]*(?:{dotted}|\[[0-9a-fA-F:.]+\])"#);
        let comments = r"[ \t]*(?:\((?:[^()\\]|\\.|\([^()]*\))*\)[ \t]*)*";
        let phrase = format!(r#"(?:[ \t]*(?:{letter}|\.|"{quoted}*"))+{comments}"#);
        let mailbox = format!(r"(?:{address}|(?:{phrase}|[ \t]*)<{address}>){comments}");
        Regex::new(&format!("^(?:{mailbox}|{phrase}:{mailbox};{comments})$")).expect("it is valid")
    });
    SHAPE.is_match(text)
}
