//! Plain words for the faults of TLS that rustls names only by a type.

use std::error::Error as StdError;
use std::io;

use rustls::{AlertDescription, CertificateError, Error};

/// The innermost cause of any error.
pub fn describe(error: &(dyn StdError + 'static)) -> String {
    let mut cause = error;
    // The source of an `io::Error` skips the error that it wraps.
    while let Some(inner) = cause.downcast_ref::<io::Error>().map_or(cause.source(), |it| Some(it.get_ref()?)) {
        cause = inner;
    }
    use AlertDescription::{
        BadCertificate, CertificateExpired, CertificateRequired, CertificateUnknown, HandshakeFailure, UnknownCA,
    };
    match cause.downcast_ref() {
        Some(Error::InvalidCertificate(CertificateError::Other(why))) => return why.0.to_string(),
        Some(Error::InvalidCertificate(CertificateError::BadEncoding)) => "its certificate does not parse",
        Some(Error::AlertReceived(CertificateRequired)) => "the other side demands a client certificate",
        Some(Error::AlertReceived(CertificateExpired)) => "the other side says that our certificate has expired",
        Some(Error::AlertReceived(BadCertificate | CertificateUnknown | UnknownCA)) => {
            "the other side does not trust our certificate"
        }
        Some(Error::AlertReceived(HandshakeFailure) | Error::PeerIncompatible(_)) => {
            "the two sides share no version of TLS, cipher or type of key"
        }
        Some(Error::InvalidMessage(_)) => "the other side does not speak TLS",
        _ => return cause.to_string(),
    }
    .to_owned()
}
