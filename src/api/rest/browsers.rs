//! Keeps web pages out. A browser runs as the operator, so on loopback it would have all of the operator's rights.

use std::net::IpAddr;

use http::request::Parts;
use http::uri::Authority;

use crate::object::status::excerpt;
use crate::object::{Reason, Status};
use crate::server::access::Peer;

pub fn check(request: &Parts, peer: Option<&Peer>) -> Result<(), Status> {
    let refuse = |why: &str| Err(Status::new(Reason::Forbidden, why));
    // `none` is an address that the user has typed.
    let site = request.headers.get("sec-fetch-site");
    if request.headers.contains_key(http::header::ORIGIN) || site.is_some_and(|site| site != "none") {
        return refuse("this server answers no web page; a proxy must drop the headers Origin and Sec-Fetch-Site");
    }
    // A page can have a name of its own resolve to loopback. Under TLS, the certificate would not fit that name.
    if peer.is_some_and(|peer| peer.is_plain_loopback) {
        let header = || Authority::try_from(request.headers.get(http::header::HOST)?.as_bytes()).ok();
        let authority = request.uri.authority().cloned().or_else(header);
        let host = authority.as_ref().map_or("", Authority::host).trim_matches(['[', ']']);
        if !host.eq_ignore_ascii_case("localhost") && host.parse::<IpAddr>().is_err() {
            let host = excerpt(host, 253);
            return refuse(&format!(
                "on loopback, the Host must be localhost or an IP address, and not {host:?}; a proxy must rewrite it"
            ));
        }
    }
    Ok(())
}
