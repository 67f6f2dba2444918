//! A CRD's conversion webhook, played by a mock on the loopback address. See docs/reference/conversion.md.

use std::sync::Arc;

use api::EventType::{Added, Modified};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::conversion::{apply, cohabitation, conversion};
use crate::support::*;

/// Stored as v1, which has `spec.v1`. The webhook renames that to the version's own name.
const V1: Kind = Kind { plural: "hooks", kind: "Hook", versions: &["v1", "v2", "v3"], ..WIDGETS };
const V2: Kind = Kind { versions: &["v2"], ..V1 };
const V3: Kind = Kind { versions: &["v3"], ..V1 };

#[derive(Clone, Copy, Default, PartialEq)]
enum Mood {
    #[default]
    Sound,
    /// Closes the connection after each answer, without saying so.
    Curt,
    Down,
    Broken,
    Verbose,
    /// Converts only to the storage version.
    OneWay,
}

#[derive(Default)]
struct State {
    mood: Mood,
    connections: usize,
    /// The number of objects in each.
    calls: Vec<usize>,
}

struct Mock {
    state: Arc<Mutex<State>>,
    url: String,
    ca: String,
}

impl Mock {
    async fn start() -> Self {
        // As `openssl req -x509` makes it.
        let mut own = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        own.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let signing_key = rcgen::KeyPair::generate().unwrap();
        let identity = rcgen::CertifiedKey { cert: own.self_signed(&signing_key).unwrap(), signing_key };
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        #[expect(deprecated, reason = "ring is the provider that stowage is built with")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let tls = tls.unwrap().with_no_client_auth();
        let tls =
            TlsAcceptor::from(Arc::new(tls.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}/convert", listener.local_addr().unwrap());
        let mock = Self { state: Arc::default(), url, ca: identity.cert.pem() };
        let state = mock.state.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                state.lock().connections += 1;
                let (tls, state) = (tls.clone(), state.clone());
                tokio::spawn(async move { serve(tls.accept(stream).await.ok()?, &state).await });
            }
        });
        mock
    }

    fn setup(&self, ca: &str) -> Setup {
        let mut crd = V1.crd();
        let client = json!({"url": self.url, "caBundle": BASE64_STANDARD.encode(ca)});
        let webhook = json!({"clientConfig": client, "conversionReviewVersions": ["v1"]});
        crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
        Setup::default().test_kinds().config(&crd.to_string())
    }

    fn set(&self, mood: Mood) {
        self.state.lock().mood = mood;
    }

    fn take_calls(&self) -> Vec<usize> {
        std::mem::take(&mut self.state.lock().calls)
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, state: &Mutex<State>) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            stream.read_line(&mut head).await.ok().filter(|&read| read > 0)?;
        }
        assert!(head.starts_with("POST /convert?timeout=30s "), "{head}");
        let mut body = vec![0; head.lines().find_map(|line| line.strip_prefix("content-length: "))?.parse().ok()?];
        stream.read_exact(&mut body).await.ok()?;
        let review: Value = serde_json::from_slice(&body).unwrap();
        state.lock().calls.push(review["request"]["objects"].as_array()?.len());
        let mood = state.lock().mood;
        let (status, answer) = match mood {
            Mood::Down => return None,
            Mood::Verbose => ("200 OK", " ".repeat(9 << 20)),
            Mood::Broken => ("503 Service Unavailable", "out of order".to_owned()),
            Mood::OneWay if review["request"]["desiredAPIVersion"] != "example.com/v1" => ("200 OK", "{}".to_owned()),
            _ => ("200 OK", converted(review).to_string()),
        };
        let response = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{answer}", answer.len());
        stream.write_all(response.as_bytes()).await.ok()?;
        stream.flush().await.ok().filter(|()| mood != Mood::Curt)?;
    }
}

fn converted(mut review: Value) -> Value {
    let version = |api_version: &Value| api_version.as_str().unwrap().strip_prefix("example.com/").unwrap().to_owned();
    let mut request = review["request"].take();
    let desired = request["desiredAPIVersion"].take();
    for object in request["objects"].as_array_mut().unwrap() {
        assert!(object["kind"] == V1.kind && object["apiVersion"] != desired, "{object}");
        let own = version(&object["apiVersion"]);
        if let Some(value) = object.get_mut("spec").and_then(|spec| spec.as_object_mut()?.remove(&own)) {
            object["spec"][version(&desired)] = value;
        }
        object["apiVersion"] = desired.clone();
    }
    review["response"] =
        json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": request["objects"]});
    review
}

#[tokio::test]
async fn objects_events_and_ownership_pass_through_the_webhook_on_one_connection() {
    let mock = Mock::start().await;
    let server = mock.setup(&mock.ca).start();
    let [v1, v2, v3] = [V1, V2, V3].map(|kind| server.objects(kind));
    let created = apply(&v2, "first", V2.object("a", json!({"v2": 7})), false).await.unwrap();
    assert_eq!(created["spec"], json!({"v2": 7}));
    assert_eq!(v1.get("a").await.unwrap()["spec"], json!({"v1": 7}));
    assert_eq!(v2.replace(&created).await.unwrap(), created);

    let rival = V3.object("a", json!({"v3": 8}));
    apply(&v3, "second", rival.clone(), false).await.refused("Conflict").mentions(".spec.v2");
    apply(&v3, "second", rival, true).await.unwrap();
    let mut watcher = v2.watch(version_of(&created)).await.unwrap();
    assert_eq!(watcher.expect(Modified, "a").await["spec"], json!({"v2": 8}));
    assert_eq!(mock.state.lock().connections, 1);

    mock.set(Mood::Curt);
    for _ in 0..3 {
        assert_eq!(v3.get("a").await.unwrap()["spec"], json!({"v3": 8}));
    }
}

#[tokio::test]
async fn many_objects_take_few_calls() {
    const COUNT: usize = 400;
    let mock = Mock::start().await;
    let server = mock.setup(&mock.ca).start();
    let (v1, v2) = (server.objects(V1), server.objects(V2));
    let names: Vec<String> = (0..COUNT).map(|index| format!("h{index:03}")).collect();
    futures::future::join_all(names.iter().map(|name| v1.add(name, json!({"v1": name})))).await;
    assert_eq!(mock.take_calls().len(), 0);

    assert_eq!(v2.list_with(|request| request.limit = 300).await.unwrap().items.len(), 300);
    assert_eq!(mock.take_calls(), [300]);

    let mut watcher = v2.watch("").await.unwrap();
    for name in &names {
        assert_eq!(watcher.expect(Added, name).await["spec"], json!({"v2": name}));
    }
    let calls = mock.take_calls();
    assert!(calls.len() <= 3 && calls.iter().sum::<usize>() == COUNT, "{calls:?}");
}

#[tokio::test]
async fn a_failing_webhook_stops_only_what_needs_it_and_nothing_is_written() {
    let mock = Mock::start().await;
    let server = mock.setup(&mock.ca).start();
    let (v1, v2) = (server.objects(V1), server.objects(V2));
    let stored = v1.add("a", json!({"v1": 1})).await;
    server.objects(WIDGETS).add("other", json!({})).await;
    for (mood, why) in [
        (Mood::Down, ""),
        (Mood::Broken, "out of order"),
        (Mood::Verbose, "larger than"),
        (Mood::OneWay, "no response"),
    ] {
        mock.set(mood);
        for result in [
            v2.get("a").await.map(drop),
            v2.list().await.map(drop),
            v2.create(&V2.object("b", json!({}))).await.map(drop),
            v2.patch("a", json!({"spec": {"v2": 2}})).await.map(drop),
            v2.delete("a").await.map(drop),
        ] {
            result.refused("InternalError").mentions("webhook of hooks.example.com").mentions(&mock.url).mentions(why);
        }
        assert_eq!(v1.list().await.unwrap().items, std::slice::from_ref(&stored));
        server.objects(WIDGETS).get("other").await.unwrap();
    }
    mock.set(Mood::Sound);
    assert_eq!(v2.get("a").await.unwrap()["spec"], json!({"v2": 1}));
}

#[tokio::test]
async fn the_stored_version_is_written_without_the_webhook_and_other_versions_keep_their_entries() {
    let mock = Mock::start().await;
    let server = mock.setup(&mock.ca).start();
    let mut object = V2.object("a", json!({"v2": 7}));
    object["metadata"]["finalizers"] = json!(["example.com/operator"]);
    apply(&server.objects(V2), "operator", object, false).await.unwrap();
    mock.set(Mood::Down);
    let v1 = server.objects(V1);
    let patched = v1.patch("a", json!({"spec": {"more": 1}})).await.unwrap();
    let entries = patched["metadata"]["managedFields"].as_array().unwrap();
    let entry = entries.iter().find(|it| it["manager"] == "operator").expect("the operator's entry");
    assert_eq!((&entry["apiVersion"], &entry["fieldsV1"]["f:spec"]["f:v2"]), (&json!("example.com/v2"), &json!({})));

    assert!(!v1.delete("a").await.unwrap().deleted);
    mock.take_calls();
    v1.patch("a", json!({"metadata": {"finalizers": null}})).await.unwrap();
    assert_eq!(mock.take_calls().len(), 0);
    v1.get("a").await.refused("NotFound");
}

#[tokio::test]
async fn the_webhook_must_be_vouched_for_by_the_ca_bundle() {
    let (mock, stranger) = (Mock::start().await, Mock::start().await);
    let server = mock.setup(&stranger.ca).start();
    server.objects(V2).create(&V2.object("a", json!({}))).await.refused("InternalError").mentions("certificate");
    assert_eq!(mock.take_calls().len(), 0);

    let refused = mock.setup("not PEM").run(&["explain", "widgets.example.com"]);
    assert!(refused.stderr.contains("caBundle: must hold a PEM certificate"), "{}", refused.stderr);
    mock.setup("\n").run(&["explain", "widgets.example.com"]).success();
}

#[tokio::test]
async fn a_webhook_sees_a_cohabitant_as_its_own_resource_whichever_is_stored() {
    let (hooks, legacy) = ("hooks.example.com", "widgets.legacy.example.com");
    let mock = Mock::start().await;
    for list in [format!("{hooks}, {legacy}"), format!("{legacy}, {hooks}")] {
        let moves = conversion("a", (legacy, "v1beta1"), (hooks, "v2"), "{from: spec.old, to: spec.v2}");
        let server = mock.setup(&mock.ca).config(&cohabitation(&list)).config(&moves).start();
        let (old, v3) = (server.objects(LEGACY_WIDGETS), server.objects(V3));
        old.add("a", json!({"old": 1})).await;
        mock.take_calls();
        assert_eq!(v3.get("a").await.unwrap()["spec"], json!({"v3": 1}));
        assert_eq!(mock.take_calls(), [1]);
        v3.patch("a", json!({"spec": {"v3": 2}})).await.unwrap();
        assert_eq!(old.get("a").await.unwrap()["spec"], json!({"old": 2}));
    }
}
