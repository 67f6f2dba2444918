//! What the targets in `fuzz/` run. Each function takes any bytes, and panics only if stowage is wrong.

mod binary;
mod documents;
mod expressions;
mod snapshot;

pub use binary::{cbor, envelope, protobuf};
pub use documents::{json, yaml};
pub use expressions::expressions;
pub use snapshot::snapshot;

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    #[test]
    fn recorded_values_pass_every_target_whole_and_cut_short() {
        let files = [
            include_str!("../../conformance/stored/built-in.jsonl"),
            include_str!("../../conformance/stored/custom.jsonl"),
            include_str!("../../conformance/stored/encrypted.jsonl"),
        ];
        for line in files.into_iter().flat_map(str::lines) {
            let record: serde_json::Value = serde_json::from_str(line).unwrap();
            let value = BASE64_STANDARD.decode(record["value"].as_str().unwrap()).unwrap();
            for target in [cbor, envelope, expressions, json, protobuf, yaml] {
                target(&value);
                target(&value[..value.len() / 2]);
            }
        }
    }
}
