//! Plain words for the faults of TLS that rustls names only by a type.

use std::fmt::Display;

pub fn describe(error: &dyn Display) -> String {
    let text = error.to_string();
    // The type is webpki's, which rustls does not export.
    if text.contains("UnsupportedCertVersion") {
        return "the certificate is not X.509 version 3; issue it with an extension, such as subjectAltName".to_owned();
    }
    text
}
