use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::catalog::Algorithm::{self, AesCbc, AesGcm, Secretbox};
use crate::catalog::Key;
use crate::config::{self, Inputs};
use crate::object::{GroupResource, json};

const AT: &[u8] = b"/registry/secrets/demo/a";
const PLAIN: &[u8] = br#"{"word":"swordfish"}"#;

fn keyed(algorithm: Algorithm, name: &str, secret: &[u8]) -> Provider {
    Provider::Keyed(Key::new(algorithm, name, secret.to_vec().into()).unwrap())
}

fn cipher(providers: &[&Provider]) -> Cipher {
    Cipher::new(&Providers::new(providers[0].clone(), providers[1..].iter().copied().cloned().collect()))
}

fn refusal(cipher: &Cipher, key: &[u8], value: &[u8]) -> String {
    cipher.open(key, value).err().expect("the value is refused").why
}

#[test]
fn kube_apiservers_values_open_and_seal_to_the_same_bytes() {
    let paths = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("conformance/stored/encryption.yaml")];
    let rules = config::load(&Inputs { paths, ..Inputs::default() }).unwrap().snapshot.rules;
    let cipher = Cipher::new(&rules.encryption.of(&GroupResource::parse("secrets")).value);
    let lines: Vec<&str> = include_str!("../../../conformance/stored/encrypted.jsonl").lines().collect();
    assert_eq!(lines.len(), 6);
    for line in lines {
        let record = json::parse(line.as_bytes()).unwrap();
        let (key, mut object) = (record["key"].as_str().unwrap(), record["json"].clone());
        let value = STANDARD.decode(record["value"].as_str().unwrap()).unwrap();
        let Opened { plain, is_current, .. } = cipher.open(key.as_bytes(), &value).unwrap();
        assert_eq!(is_current, key.ends_with("/aescbc"), "{key}");
        if object["kind"] == "Widget" {
            object["metadata"].as_object_mut().unwrap().remove("resourceVersion");
            assert_eq!(json::parse(&plain).unwrap(), object);
        } else {
            assert!(plain.starts_with(b"k8s\0") && plain.escape_ascii().to_string().contains("not-a-secret"), "{key}");
        }

        let Keyed { prefix, secret } = cipher.keys.iter().find(|it| value.starts_with(it.prefix.as_bytes())).unwrap();
        let Secret::Local(scheme) = secret else { panic!("the recorded values have no kms") };
        let (recorded, mut sealed) = (&value[prefix.len()..], Vec::new());
        scheme.seal(key.as_bytes(), &plain, recorded.first_chunk().unwrap(), &mut sealed);
        assert_eq!(sealed, recorded, "{key}");
    }
}

#[test]
fn every_provider_reads_and_only_the_first_is_current() {
    let providers = [
        keyed(AesGcm, "a", &[1; 32]),
        keyed(AesGcm, "a", &[2; 32]),
        keyed(AesGcm, "a:b", &[3; 16]),
        keyed(AesCbc, "a", &[1; 32]),
        Provider::Identity,
        keyed(Secretbox, "a", &[1; 32]),
    ];
    let mut order: Vec<&Provider> = providers.iter().collect();
    for _ in 0..order.len() {
        order.rotate_left(1);
        let reader = cipher(&order);
        for (index, writer) in order.iter().enumerate() {
            let value = cipher(&order[index..]).seal(AT, PLAIN.into()).unwrap();
            assert_eq!(value == PLAIN, **writer == Provider::Identity);
            let opened = reader.open(AT, &value).unwrap();
            assert_eq!((&*opened.plain, opened.is_current), (PLAIN, index == 0), "{writer} in {order:?}");
        }
    }
}

#[test]
fn an_authenticated_value_that_is_changed_or_cut_anywhere_is_refused() {
    for algorithm in [AesGcm, Secretbox] {
        let cipher = cipher(&[&keyed(algorithm, "k", &[1; 32])]);
        let value = cipher.seal(AT, PLAIN.into()).unwrap();
        for at in 0..value.len() {
            let mut changed = value.clone();
            changed[at] ^= 1;
            assert!(cipher.open(AT, &changed).is_err() && cipher.open(AT, &value[..at]).is_err(), "{algorithm:?} {at}");
        }
    }
}

#[test]
fn aescbc_refuses_broken_blocks_and_padding() {
    let cipher = cipher(&[&keyed(AesCbc, "k", &[1; 32])]);
    let value = cipher.seal(AT, PLAIN.into()).unwrap();
    for end in 0..value.len() {
        assert!(cipher.open(AT, &value[..end]).is_err(), "{end}");
    }
}

#[test]
fn only_aesgcm_ties_a_value_to_its_key() {
    for algorithm in Algorithm::ALL {
        let cipher = cipher(&[&keyed(algorithm, "k", &[1; 32])]);
        let error = cipher.open(b"/registry/secrets/demo/b", &cipher.seal(AT, PLAIN.into()).unwrap()).err();
        assert_eq!(error.map(|error| error.why.contains("moved")), (algorithm == AesGcm).then_some(true));
    }
}

#[test]
fn a_refusal_names_the_provider_and_the_key_and_nothing_else() {
    let (ours, plain) = (cipher(&[&keyed(Secretbox, "k1", &[1; 32])]), Cipher::new(&Providers::default()));
    let sealed_by = |name, byte| cipher(&[&keyed(Secretbox, name, &[byte; 32])]).seal(AT, PLAIN.into()).unwrap();
    for (cipher, value, expected) in [
        (&plain, sealed_by("k1", 1), r#"the secretbox key "k1", which no EncryptionConfiguration gives"#),
        (&ours, sealed_by("k10", 1), r#"the secretbox key "k10", which no EncryptionConfiguration gives"#),
        (&ours, sealed_by("k1", 2), r#"the secretbox key "k1", which does not decrypt it"#),
        (&ours, PLAIN.into(), "do not include identity"),
        (&plain, b"k8s:enc:kms:v1:vault:swordfish".into(), r#""vault" with KMS v1, which is not supported"#),
        (&plain, b"k8s:enc:kms:v2:vault:swordfish".into(), r#""vault", which no EncryptionConfiguration gives"#),
        (&plain, b"k8s:enc:aesgcm:v1:swordfish".into(), "damaged"),
        (&plain, b"k8s:enc:aesgcm:v1:\0swordfish:".into(), "damaged"),
    ] {
        let error = refusal(cipher, AT, &value);
        assert!(error.contains(expected) && !error.contains("swordfish"), "{error}");
    }
}

#[test]
fn debug_output_hides_secrets() {
    let provider = keyed(AesGcm, "k", &[77; 32]);
    let shown = format!("{provider} {provider:?} {:?}", cipher(&[&provider]));
    assert_eq!(shown, r#"aesgcm:k Keyed(Key { algorithm: AesGcm, name: "k", .. }) Cipher { .. }"#);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 48, ..Default::default() })]

    #[test]
    fn what_is_sealed_opens_and_never_looks_the_same_twice(plain: Vec<u8>, key: Vec<u8>, secret: [u8; 32]) {
        let sizes = [AesCbc, AesGcm].into_iter().flat_map(|algorithm| [16, 24, 32].map(|size| (algorithm, size)));
        for (algorithm, size) in sizes.chain([(Secretbox, 32)]) {
            let cipher = cipher(&[&keyed(algorithm, "k", &secret[..size])]);
            let value = cipher.seal(&key, plain.clone()).unwrap();
            prop_assert_eq!(&*cipher.open(&key, &value).unwrap().plain, &plain[..]);
            prop_assert_ne!(value, cipher.seal(&key, plain.clone()).unwrap());
        }
    }
}
