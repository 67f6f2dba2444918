//! TLS on the listener, and in the commands that call a server.

use std::fs;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::support::*;

/// Two CAs, `ours` and `other`, each with a certificate and a key that are good for 127.0.0.1.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        let files = Self(TempDir::new().unwrap());
        for name in ["ours", "other"] {
            let mut authority = CertificateParams::default();
            authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            authority.distinguished_name.push(DnType::CommonName, name);
            let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
            let key = KeyPair::generate().unwrap();
            let leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
            for (ending, pem) in [("ca", authority.pem()), ("crt", leaf.pem()), ("key", key.serialize_pem())] {
                fs::write(files.path(&format!("{name}.{ending}")), pem).unwrap();
            }
        }
        files
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn flags(&self, flags: &[&str], names: &[&str]) -> Setup {
        flags.iter().zip(names).fold(Setup::default(), |setup, (flag, name)| setup.arg(flag).arg(self.path(name)))
    }

    fn server(&self, names: &[&str]) -> Setup {
        self.flags(&["--tls-cert-file", "--tls-private-key-file", "--client-ca-file"], names).test_kinds()
    }

    fn is_served(&self, server: &Server, names: &[&str]) -> bool {
        self.call(server, names).code == Some(0)
    }

    fn call(&self, server: &Server, names: &[&str]) -> Finished {
        let client = self.flags(&["--certificate-authority", "--client-certificate", "--client-key"], names);
        client.run(&["rewrite", &WIDGETS.resource(), "--server", server.address()])
    }
}

#[test]
fn a_tls_server_serves_only_tls_and_a_silent_client_holds_up_no_one() {
    let files = Files::new();
    let server = files.server(&["ours.crt", "ours.key"]).start();
    let _silent = std::net::TcpStream::connect(server.address()).unwrap();
    for (client, is_served) in [(&[][..], false), (&["other.ca"], false), (&["ours.ca"], true)] {
        assert_eq!(files.is_served(&server, client), is_served, "{client:?}");
    }
    assert_eq!(server.stop("TERM").code, Some(0));
}

#[test]
fn a_client_ca_lets_in_only_those_whom_it_has_signed() {
    let files = Files::new();
    let server = files.server(&["ours.crt", "ours.key", "ours.ca"]).start();
    for (client, is_served) in [
        (&["ours.ca"][..], false),
        (&["ours.ca", "other.crt", "other.key"], false),
        (&["ours.ca", "ours.crt", "ours.key"], true),
    ] {
        assert_eq!(files.is_served(&server, client), is_served, "{client:?}");
    }
}

#[test]
fn a_client_that_disagrees_about_tls_is_told_which_flag_to_change() {
    let files = Files::new();
    let (plain, mutual) = (files.server(&[]).start(), files.server(&["ours.crt", "ours.key", "ours.ca"]).start());
    for (server, client, advice) in [
        (&plain, &["ours.ca"][..], "leave out --certificate-authority"),
        (&mutual, &[], "give --certificate-authority"),
        (&mutual, &["other.ca"], "from a CA in --certificate-authority"),
        (&mutual, &["ours.ca"], "give --client-certificate"),
        (&mutual, &["ours.ca", "other.crt", "other.key"], "may not trust --client-certificate"),
    ] {
        let said = files.call(server, client).stderr;
        assert!(said.contains(advice) && !said.contains("no server answers"), "{client:?}: {said}");
    }
}

#[test]
fn a_file_that_cannot_be_used_stops_the_start_and_is_named() {
    let files = Files::new();
    for (names, expected) in [
        (&["ours.crt"][..], "--tls-private-key-file"),
        (&["missing.crt", "ours.key"], "missing.crt"),
        (&["ours.key", "ours.key"], "ours.key holds no PEM certificate"),
        (&["ours.crt", "other.crt"], "cannot read a private key"),
        (&["ours.crt", "other.key"], "ours.crt with the key"),
        (&["ours.crt", "ours.key", "other.key"], "other.key holds no PEM certificate"),
    ] {
        let failed = files.server(names).fail_to_start();
        assert!(failed.code != Some(0) && failed.stderr.contains(expected), "{names:?}: {failed:?}");
    }
}
