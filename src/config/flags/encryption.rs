//! `--encryption-provider-config`: a file whose EncryptionConfiguration replaces any other.

use std::path::PathBuf;

use super::{Given, Settings};
use crate::config::diagnostic::Report;
use crate::config::files::File;
use crate::config::handlers::{self, Draft};
use crate::config::{document, encryption};
use crate::routing::Encryption;

impl Settings {
    pub fn encryption_file(&self) -> Option<&PathBuf> {
        self.encryption_file.as_ref()?.value.as_ref()
    }

    /// The EncryptionConfiguration that counts. `declared` is that of the configuration files.
    pub fn encryption(
        &self,
        declared: Option<encryption::DeclaredEncryption>,
        report: &mut Report,
    ) -> Option<encryption::DeclaredEncryption> {
        let Some(Given { value: Some(path), by }) = &self.encryption_file else { return declared };
        if declared.is_some() {
            report.warn(by.place.says("this file replaces the EncryptionConfiguration among the configuration files"));
        }
        if let Err(error) = std::fs::File::open(path) {
            let fault = by.place.says(format!("{} cannot be read: {error}", path.display()));
            match (by.is_from_kubeadm, self.offline) {
                (true, true) => report
                    .warn(fault.suggesting("encryption is left out here, and a server would not start".to_owned())),
                (true, false) => {
                    report.error(fault.suggesting("if it is elsewhere, give --encryption-provider-config".to_owned()))
                }
                (false, _) => report.error(fault),
            }
            return None;
        }
        let mut draft = Draft::default();
        let file = File::Path(path.clone());
        document::for_each(&file, report, |document, report| handlers::dispatch(document, &mut draft, report));
        if draft.encryption.is_none() {
            report.error(by.place.says(format!("{} holds no EncryptionConfiguration", path.display())));
        }
        if let Some((declared, given)) = declared.zip(draft.encryption.as_ref()) {
            declared.check_replaceable_by(given, report);
        }
        draft.encryption
    }

    /// Adds the flag to the source of each rule that came by it.
    pub fn sign(&self, encryption: &mut Encryption) {
        let Some(Given { value: Some(_), by }) = &self.encryption_file else { return };
        for setting in encryption.targets.values_mut().chain(&mut encryption.others) {
            setting.source = format!("{}: {}", by.source(), setting.source);
        }
    }
}
