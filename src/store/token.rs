//! Continue tokens, in kube-apiserver's format. A token is relative to the listed directory, and cannot leave it.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::object::{ResourceVersion, Status};

const FORMAT: &str = "meta.k8s.io/v1";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    /// `None` goes on at the latest version.
    pub version: Option<ResourceVersion>,
    /// The first key that may follow.
    pub start: String,
}

#[derive(Serialize, Deserialize)]
struct Wire {
    v: String,
    rv: i64,
    start: String,
}

impl Token {
    pub fn parse(text: &str) -> Result<Self, Status> {
        let refuse =
            |why| Status::bad_request(format_args!("invalid continue token: {why}; start the list again without it"));
        let bytes = URL_SAFE_NO_PAD.decode(text).map_err(|_| refuse("it is not base64"))?;
        let wire: Wire = serde_json::from_slice(&bytes).map_err(|_| refuse("it is not one that a list returned"))?;
        if wire.v != FORMAT {
            return Err(refuse("its format is unknown"));
        }
        if wire.rv == 0 {
            return Err(refuse("it has no resource version"));
        }
        let start = wire.start.strip_prefix('/').unwrap_or(&wire.start);
        if start.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(refuse("it points outside the list"));
        }
        Ok(Self { version: u64::try_from(wire.rv).ok().map(ResourceVersion), start: start.to_owned() })
    }

    pub fn encode(&self) -> String {
        let rv = self.version.and_then(|version| i64::try_from(version.0).ok()).unwrap_or(-1);
        let wire = Wire { v: FORMAT.into(), rv, start: self.start.clone() };
        URL_SAFE_NO_PAD.encode(serde_json::to_vec(&wire).expect("strings and an integer"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_kube_apiservers() {
        let text = URL_SAFE_NO_PAD.encode(r#"{"v":"meta.k8s.io/v1","rv":98,"start":"x/a\u0000"}"#);
        let token = Token { version: Some(ResourceVersion(98)), start: "x/a\0".into() };
        assert_eq!((Token::parse(&text), token.encode()), (Ok(token), text));
    }

    #[test]
    fn a_token_cannot_leave_its_directory() {
        for start in ["", "/", "..", "../b/x", "a/../../b", "./a", "a//b", "//a"] {
            let text = Token { version: None, start: start.into() }.encode();
            assert!(Token::parse(&text).is_err(), "{start:?}");
        }
    }
}
