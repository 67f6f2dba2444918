//! How a caller gets a name.

use super::*;

const XFCC: &str = "x-forwarded-client-cert";

/// Whom the server took the caller for, under a policy that allows nothing.
fn taken_for(answer: Result<(), Status>) -> String {
    if answer.as_ref().is_err_and(|error| error.code() == Code::Unauthenticated) {
        assert_eq!(answer.refused("Unauthorized").detail.http_code, 401);
        return "nobody".to_owned();
    }
    answer.refused("Forbidden").message.split_once(" may not").unwrap().0.to_owned()
}

fn behind(listener: &str) -> Setup {
    Setup::default().config(&format!("{SERVER}listeners: [{{address: '127.0.0.1:0', {listener}}}]"))
}

#[tokio::test]
async fn a_certificate_is_its_spiffe_id_or_else_its_names() {
    let authority = Authority::new("ca");
    let mount = Mount::of(&authority);
    let rule = "{identities: ['spiffe://td/ns/a/*', 'name:web', 'name:web.example.com'], verbs: [discover]}";
    let server = mount.setup("").config(&policy(rule)).start();
    for (common_name, names, expected) in [
        ("x", &["spiffe://td/ns/a/sa/b"][..], Code::Ok),
        ("web", &[], Code::Ok),
        ("x", &["web.example.com"], Code::Ok),
        ("x", &["spiffe://td/ns/ab/sa/b"], Code::PermissionDenied),
        ("web", &["spiffe://td/other"], Code::PermissionDenied),
        ("spiffe://td/ns/a/sa/b", &[], Code::PermissionDenied),
        ("web", &["spiffe://td/ns/a/sa/b", "spiffe://td/ns/a/sa/c"], Code::Unauthenticated),
        ("web", &["spiffe://td/ns/a/../b"], Code::Unauthenticated),
    ] {
        let answer = discover(authority.channel(&server, &authority.issue(common_name, names)), &[]).await;
        assert_eq!(answer.map_or_else(|error| error.code(), |()| Code::Ok), expected, "{common_name} {names:?}");
    }
}

#[tokio::test]
async fn only_the_last_hop_of_istios_header_counts() {
    let server = behind("proxy: {mesh: istio, peers: [127.0.0.0/8]}").config(&policy("")).start();
    for (lines, expected) in [
        (&[r#"By=spiffe://td/me;Hash=ab;Subject="";URI=spiffe://td/a"#][..], "spiffe://td/a"),
        (&[r#"uri="spiffe://td/a";DNS=a.example.com"#], "spiffe://td/a"),
        (&["URI=spiffe://td/first,By=spiffe://td/me;URI=spiffe://td/a"], "spiffe://td/a"),
        (&["URI=spiffe://td/first", "URI=spiffe://td/a"], "spiffe://td/a"),
        (&[r#"URI=spiffe://td/a;Subject="CN=\",URI=spiffe://td/b;O=\\""#], "spiffe://td/a"),
        (&["URI=spiffe://td/first,By=spiffe://td/me;Hash=ab"], "nobody"),
        (&[r#"URI=spiffe://td/first;Subject=",By=x;Subject="";URI=spiffe://td/a"#], "nobody"),
        (&[r#"URI=spiffe://td/first;Subject=",URI=spiffe://td/a"#], "nobody"),
        (&["URI=spiffe://td/a;URI=spiffe://td/b"], "nobody"),
        (&["URI=uid:0"], "nobody"),
        (&[""], "nobody"),
        (&[], "nobody"),
    ] {
        let headers: Vec<_> = lines.iter().map(|line| (XFCC, *line)).chain([("l5d-client-id", "other")]).collect();
        assert_eq!(taken_for(discover(server.channel(), &headers).await), expected, "{lines:?}");
    }
}

#[tokio::test]
async fn a_header_is_believed_only_from_the_proxy_which_has_no_rights_of_its_own() {
    let authority = Authority::new("ca");
    let mount = Mount::of(&authority);
    let setup = mount.setup("proxy: {mesh: linkerd, peers: ['name:proxy', 127.0.0.6]}");
    let server = setup.config(&policy(&format!("{{identities: ['name:proxy'], {EVERYTHING}}}"))).start();
    for (peer, lines, expected) in [
        ("proxy", &["web.shop.serviceaccount"][..], "linkerd:web.shop.serviceaccount"),
        ("proxy", &[], "nobody"),
        ("proxy", &["a", "b"], "nobody"),
        ("proxy", &["name:proxy"], "nobody"),
        ("other", &["web.shop.serviceaccount"], "name:other"),
    ] {
        let headers: Vec<_> = lines.iter().map(|line| ("l5d-client-id", *line)).collect();
        let channel = authority.channel(&server, &authority.issue(peer, &[]));
        assert_eq!(taken_for(discover(channel, &headers).await), expected, "{peer} {lines:?}");
    }
}

#[tokio::test]
async fn a_listener_with_a_proxy_wants_an_identity_even_without_a_policy() {
    for (listener, is_served) in [
        ("proxy: {mesh: istio, peers: [127.0.0.1]}", true),
        ("proxy: {mesh: istio, peers: [127.0.0.6/32]}", false),
        ("proxy: {mesh: istio, peers: [127.0.0.6/32]}, allowUnauthenticated: true", true),
    ] {
        let server = behind(listener).start();
        assert_eq!(discover(server.channel(), &[(XFCC, "URI=spiffe://td/a")]).await.is_ok(), is_served, "{listener}");
        raw(server.channel(), "/grpc.health.v1.Health/Check", &[], framed(&[])).await.unwrap();
    }
}
