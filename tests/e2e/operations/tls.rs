//! What shows of a listener's certificate and its rotation.

use rcgen::{CertificateParams, KeyPair, date_time_ymd};

use super::*;

#[tokio::test]
async fn an_expired_or_mismatched_certificate_is_refused_and_shows_in_the_metrics() {
    let setup = with_admin(Setup::default()).arg("--tls-cert-file=tls.crt").arg("--tls-private-key-file=tls.key");
    let (file, key) = (setup.data_dir().with_file_name("tls.crt"), KeyPair::generate().unwrap());
    std::fs::write(file.with_extension("key"), key.serialize_pem()).unwrap();
    let issue = |key: &KeyPair, last_year| {
        let mut params = CertificateParams::default();
        params.not_after = date_time_ymd(last_year, 1, 1);
        std::fs::write(&file, params.self_signed(key).unwrap().pem()).unwrap();
        params.not_after.unix_timestamp()
    };
    let mut in_use = issue(&key, 3000);
    let server = setup.start();
    let other_key = KeyPair::generate().unwrap();
    for (key, last_year, is_taken) in [(&key, 2001, false), (&key, 3001, true), (&other_key, 3002, false)] {
        let expiry = issue(key, last_year);
        in_use = if is_taken { expiry } else { in_use };
        await_line(&server, "/metrics", &format!("stowage_tls_last_reload_successful {}", u8::from(is_taken))).await;
        await_line(&server, "/metrics", &format!("stowage_tls_certificate_expiry_seconds {in_use}")).await;
    }
}
