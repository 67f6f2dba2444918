//! Protobuf, CBOR and the encryption envelope.

use std::sync::LazyLock;

use crate::catalog::{Algorithm, Key, Provider, Providers};
use crate::codec::encryption::Cipher;
use crate::codec::protobuf;
use crate::object::cbor;
use crate::object::json::{self, Map, Value};

/// What is read can be written, and from then on the bytes stay the same.
pub fn protobuf(data: &[u8]) {
    let spliced = protobuf::with_version(data, "7");
    let Ok(read) = protobuf::decode(data) else { return };
    if let Some(version) = spliced.ok().and_then(|bytes| protobuf::decode(&bytes).ok()).map(|it| version_of(&it.tree)) {
        assert!(version == "7" || !read.tree.contains_key("metadata"), "the spliced version is {version}");
    }
    let written = protobuf::encode(&read.tree).expect("what was read can be written");
    let again = protobuf::decode(&written).expect("what was written can be read");
    assert_eq!(again.unknown, None);
    assert_eq!(protobuf::encode(&again.tree), Ok(written), "{:?}\n{:?}", read.tree, again.tree);
}

fn version_of(tree: &Map) -> Value {
    json::at(tree, &["metadata", "resourceVersion"]).cloned().unwrap_or_default()
}

pub fn cbor(data: &[u8]) {
    let spliced = cbor::with_version(data, "7");
    let Ok(Value::Object(mut tree)) = cbor::parse(data) else { return };
    assert_eq!(cbor::parse(&cbor::write_map(&tree)).unwrap().as_object(), Some(&tree));
    if let Some(spliced) = spliced {
        tree["metadata"]["resourceVersion"] = "7".into();
        assert_eq!(cbor::parse(&spliced), Ok(tree.into()));
    }
}

/// One for each provider, with the keys of `conformance/stored/encryption.yaml`.
static CIPHERS: LazyLock<[Cipher; 3]> = LazyLock::new(|| {
    Algorithm::ALL.map(|algorithm| {
        let secret = format!("{:.<32}", format!("test key for {}", algorithm.as_str())).into_bytes();
        let key = Key::new(algorithm, &format!("{}-1", algorithm.as_str()), secret.into()).unwrap();
        Cipher::new(&Providers::new(Provider::Keyed(key), vec![Provider::Identity]))
    })
});

pub fn envelope(data: &[u8]) {
    const KEY: &[u8] = b"/registry/secrets/demo/aesgcm";
    for cipher in &*CIPHERS {
        match cipher.open(KEY, data) {
            Ok(opened) => assert_eq!(opened.is_current, data.starts_with(b"k8s:enc:")),
            Err(error) => assert!(!error.why.contains(char::is_control), "{error:?}"),
        }
    }
    let cipher = &CIPHERS[data.len() % CIPHERS.len()];
    assert_eq!(cipher.open(KEY, &cipher.seal(KEY, data.into()).unwrap()).unwrap().plain, data);
}
