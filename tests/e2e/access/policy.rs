//! What a policy allows, the ways round it that must not work, and the audit log.

use api::catalog_client::CatalogClient;
use api::document::Body;
use api::guaranteed_update_request::Change as Edit;
use prost::Message;

use super::*;

const IN_DEFAULT: &str = "verbs: ['*'], resources: [widgets.example.com], namespaces: [default]";

/// Every method in `proto/`.
fn paths() -> Vec<String> {
    let (mut paths, mut service) = (Vec::new(), String::new());
    for file in fs::read_dir(programs::project("proto/stowage/v1")).unwrap() {
        for line in fs::read_to_string(file.unwrap().path()).unwrap().lines() {
            match line.trim().split([' ', '(']).collect::<Vec<_>>()[..] {
                ["service", name, ..] => service = name.to_owned(),
                ["rpc", name, ..] => paths.push(format!("/stowage.v1.{service}/{name}")),
                _ => {}
            }
        }
    }
    assert!(paths.len() > 20);
    paths
}

#[tokio::test]
async fn every_method_is_denied_until_it_is_allowed() {
    let (closed, open) = (Guarded::start(Some(&[IN_DEFAULT])), Guarded::start(Some(&[EVERYTHING])));
    for path in paths() {
        raw(closed.channel(), &path, &[], framed(&[])).await.refused("Forbidden");
        raw(open.server.channel(), &path, &[], framed(&[])).await.refused("Unauthorized");
        let answer = raw(open.channel(), &path, &[], framed(&[])).await;
        assert!(!answer.is_err_and(|error| error.code() == Code::PermissionDenied), "{path} has no verb");
    }
    logged(&closed.server, "Forbidden", paths().len()).await;
    raw(open.channel(), "/stowage.v1.Admin/Later", &[], framed(&[])).await.refused("Forbidden");
    raw(closed.server.channel(), "/grpc.health.v1.Health/Check", &[], framed(&[])).await.unwrap();
}

#[tokio::test]
async fn a_caller_without_the_verb_is_not_waited_for() {
    for rules in [&[][..], &["verbs: [discover]"]] {
        let guarded = Guarded::start(Some(rules));
        let widgets = guarded.objects(WIDGETS);
        let silent = widgets.raw().guaranteed_update_stream(futures::stream::pending()).await;
        silent.refused("Forbidden").mentions("may not update anything");
        widgets.get("a").await.refused("Forbidden").mentions("may not get widgets.example.com");
        logged(&guarded.server, r#"outcome="Forbidden""#, 2).await;
    }
}

#[tokio::test]
async fn a_rule_reaches_no_other_namespace_name_or_subresource() {
    let legacy = "verbs: ['*'], resources: ['*.legacy.example.com'], namespaces: ['*']";
    let status = "verbs: [get], resources: [widgets.example.com/status], namespaces: [default]";
    let guarded = Guarded::start(Some(&[IN_DEFAULT, legacy, status]));
    let (widgets, legacy) = (guarded.objects(WIDGETS), guarded.objects(LEGACY_WIDGETS));
    widgets.add("a", json!({"filler": "x".repeat(100_000)})).await;
    legacy.get("a").await.unwrap();
    legacy.namespace("other").get("a").await.refused("Forbidden").mentions("cohabits");
    guarded.objects(GADGETS).get("a").await.refused("Forbidden");
    widgets.get_with("a", |it| it.subresource = "status".into()).await.unwrap();
    widgets.get_with("a", |it| it.subresource = "scale".into()).await.refused("Forbidden");
    widgets
        .update_with("a", Edit::MergePatch(document(&json!({}))), |it| it.subresource = "status".into())
        .await
        .refused("Forbidden");
    widgets.stats().await.refused("Forbidden");
    for elsewhere in [widgets.namespace("other"), widgets.namespace("")] {
        elsewhere.list().await.refused("Forbidden");
        elsewhere.stream_list_with(|_| ()).await.refused("Forbidden");
        elsewhere.watch("").await.map(drop).refused("Forbidden");
        elsewhere.delete_all().await.refused("Forbidden");
        elsewhere.update_stream("a", |_| (), async |it| it).await.refused("Forbidden");
    }
    let elsewhere = async |mut current: Value| {
        current["metadata"]["namespace"] = json!("other");
        current
    };
    widgets.update_stream("a", |_| (), elsewhere).await.refused("BadRequest");
}

#[tokio::test]
async fn a_namespace_inside_the_object_counts_in_any_encoding() {
    let guarded = Guarded::start(Some(&[IN_DEFAULT]));
    let unplaced = guarded.objects(WIDGETS).namespace("");
    let encodings: [fn(&Value) -> Body; 2] = [|it| document(it).body.unwrap(), |it| Body::Yaml(it.to_string())];
    for (index, encode) in encodings.into_iter().enumerate() {
        let mut object = WIDGETS.object(&format!("w{index}"), json!({}));
        object["metadata"]["namespace"] = json!("other");
        unplaced.create_document(encode(&object)).await.refused("Forbidden").mentions("other");
        let named = guarded.objects(WIDGETS).create_document(encode(&object)).await;
        named.refused("BadRequest");
        object["metadata"]["namespace"] = json!("default");
        unplaced.create_document(encode(&object)).await.unwrap();
    }
    logged(&guarded.server, r#"namespace="other" name="w1" outcome="Forbidden""#, 1).await;
}

#[tokio::test]
async fn what_a_call_can_do_by_the_way_needs_its_own_verb() {
    let guarded = Guarded::start(Some(&[
        "verbs: [update, patch, delete, deletecollection], resources: [widgets.example.com], namespaces: ['*']",
        "verbs: ['*'], resources: ['*.apiextensions.k8s.io', '*.example.net', configmaps], namespaces: ['*']",
    ]));
    let (widgets, object) = (guarded.objects(WIDGETS), document(&WIDGETS.object("a", json!({}))));
    widgets.update_with("a", Edit::Replace(object.clone()), |_| ()).await.refused("NotFound");
    widgets.update_with("a", Edit::Replace(object.clone()), |it| it.allow_create = true).await.refused("Forbidden");
    widgets.update_with("a", Edit::Apply(object), |_| ()).await.refused("Forbidden").mentions("create");
    widgets.update_stream("a", |it| it.allow_create = true, async |it| it).await.refused("Forbidden");
    let (resource, namespace) = (WIDGETS.resource(), "default".to_owned());
    let request = api::DeleteRequest { resource: resource.clone(), remove_unreadable: true, ..Default::default() };
    widgets.raw().delete(request).await.refused("Forbidden").mentions("remove-unreadable");
    let request = api::DeleteCollectionRequest { resource, namespace, return_items: true, ..Default::default() };
    widgets.raw().delete_collection(request).await.refused("Forbidden").mentions("list");

    let crds =
        Kind { plural: "customresourcedefinitions", group: "apiextensions.k8s.io", namespaced: false, ..WIDGETS };
    guarded.objects(crds).create(&ZONES.crd()).await.refused("Forbidden").mentions("define");
    let maps = Kind { plural: "configmaps", group: "", kind: "ConfigMap", ..WIDGETS };
    let (system, map) = (guarded.objects(maps).namespace("kube-system"), |name| maps.object(name, Value::Null));
    system.create(&map("stowage-storage")).await.refused("Forbidden").mentions("define");
    system.create(&map("other")).await.unwrap();
    let mut request = api::RegisterResourceRequest {
        resource: "things.example.net".into(),
        kind: "Thing".into(),
        scope: api::Scope::Cluster.into(),
        resource_prefix: "elsewhere".into(),
        ..Default::default()
    };
    let mut catalog = CatalogClient::new(guarded.channel());
    catalog.register_resource(request.clone()).await.refused("Forbidden").mentions("define");
    request.resource_prefix.clear();
    catalog.register_resource(request).await.unwrap();
}

#[tokio::test]
async fn an_update_with_a_ttl_needs_delete() {
    let guarded = Guarded::start(Some(&[
        "verbs: [create, update, patch], resources: ['*.example.com'], namespaces: ['*']",
        "verbs: [delete], resources: [gadgets.example.com, widgets.example.com/status], namespaces: ['*']",
    ]));
    let ttl = |seconds| Some(prost_types::Duration { seconds, nanos: 0 });
    let patch = async |objects: &Objects, subresource: &str, seconds| {
        let options = Some(api::WriteOptions { ttl: ttl(seconds), ..Default::default() });
        let edit = |it: &mut api::GuaranteedUpdateRequest| (it.subresource, it.options) = (subresource.into(), options);
        objects.update_with("a", Edit::MergePatch(document(&json!({}))), edit).await
    };
    let (widgets, gadgets) = (guarded.objects(WIDGETS), guarded.objects(GADGETS));
    widgets.add("a", json!({})).await;
    gadgets.add("a", json!({})).await;
    for subresource in ["", "status"] {
        patch(&widgets, subresource, 1).await.refused("Forbidden").mentions("delete widgets.example.com in");
    }
    let denial = widgets.update_stream_with_ttl("a", ttl(2), |_| (), async |it| it).await.refused("Forbidden");
    assert!(!denial.detail.outcome_unknown);
    patch(&widgets, "", 0).await.unwrap();
    patch(&gadgets, "", 3600).await.unwrap();
    gadgets.update_stream_with_ttl("a", ttl(7200), |_| (), async |it| it).await.unwrap();
    for (seconds, outcome) in [(1, "Forbidden"), (2, "Forbidden"), (3600, "OK"), (7200, "OK")] {
        logged(&guarded.server, &format!(r#"ttl="{seconds}s" outcome="{outcome}""#), 1).await;
    }
}

#[tokio::test]
async fn the_policy_sees_the_request_that_the_handler_sees() {
    let guarded = Guarded::start(Some(&[IN_DEFAULT]));
    let call =
        async |method: &str, body| raw(guarded.channel(), &format!("/stowage.v1.Storage/{method}"), &[], body).await;
    let get = |namespace| guarded.objects(WIDGETS).namespace(namespace).get_request("a").encode_to_vec();
    call("Get", framed(&[get("other"), get("default")].concat())).await.refused("NotFound");
    call("Get", framed(&[get("default"), get("other")].concat())).await.refused("Forbidden");
    call("Get", [framed(&get("other")), framed(&get("default"))].concat()).await.refused("Forbidden");
    call("Get", [&[1][..], &framed(&get("default"))[1..]].concat()).await.refused("BadRequest").mentions("compressed");

    let list = |resource: &str, namespace: &str| {
        let list = api::ListRequest { resource: resource.into(), namespace: namespace.into(), ..Default::default() };
        api::StreamListRequest { list: Some(list) }.encode_to_vec()
    };
    let merged = [list(&WIDGETS.resource(), "default"), list("secrets", "")].concat();
    call("StreamList", framed(&merged)).await.refused("Forbidden").mentions("secrets");

    use api::guaranteed_update_stream_request::Step;
    let step = |step| api::GuaranteedUpdateStreamRequest { step: Some(step) }.encode_to_vec();
    let start = |namespace: &str| {
        let (resource, namespace) = (WIDGETS.resource(), namespace.to_owned());
        step(Step::Start(api::GuaranteedUpdateRequest { resource, namespace, ..Default::default() }))
    };
    let restarted = [start("default"), step(Step::Verdict(Default::default())), start("")].concat();
    call("GuaranteedUpdateStream", framed(&restarted)).await.refused("BadRequest").mentions("cannot be authorized");
}

#[tokio::test]
async fn a_new_policy_ends_the_streams_that_it_denies_and_losing_it_opens_nothing() {
    let guarded = Guarded::start(None);
    let (widgets, gadgets) = (guarded.objects(WIDGETS), guarded.objects(GADGETS));
    let (mut kept, mut ended) = (widgets.watch("").await.unwrap(), gadgets.watch("").await.unwrap());
    gadgets.namespace("other").add("a", json!({})).await;
    let revoke = async |mut current: Value| {
        Guarded::write_policy(&guarded.directory, &[IN_DEFAULT]);
        ended.next().await.map(drop).refused("Forbidden");
        current["spec"] = json!({"late": true});
        current
    };
    gadgets.namespace("other").update_stream("a", |_| (), revoke).await.refused("Forbidden");
    widgets.add("a", json!({})).await;
    kept.expect(api::EventType::Added, "a").await;

    let file = guarded.directory.path().join("policy.yaml");
    fs::write(&file, "rules: [").unwrap();
    logged(&guarded.server, "the reload is refused", 1).await;
    gadgets.list().await.refused("Forbidden");
    fs::remove_file(&file).unwrap();
    logged(&guarded.server, "no AuthorizationPolicy left", 1).await;
    gadgets.list().await.refused("Forbidden");
    Guarded::write_policy(&guarded.directory, &[EVERYTHING]);
    let untouched = eventually("gadgets are allowed", async || gadgets.namespace("other").get("a").await.ok()).await;
    assert_eq!(untouched["spec"], json!({}));
}

#[tokio::test]
async fn each_write_and_denial_has_one_audit_line_and_no_body() {
    let guarded = Guarded::start(Some(&[IN_DEFAULT]));
    let widgets = guarded.objects(WIDGETS);
    let object = widgets.add("a", json!({"password": "hunter2"})).await;
    widgets.create(&WIDGETS.object("a", json!({"password": "hunter2"}))).await.refused("AlreadyExists");
    widgets.get("a").await.unwrap();
    widgets.patch("a", json!({"metadata": {"labels": {"a": "hunter2!"}}})).await.refused("Invalid");
    widgets.update_stream("a", |_| (), async |_| object.clone()).await.unwrap();
    widgets.namespace("x\naudit \u{1b}\u{85}").get("a").await.refused("Forbidden");
    widgets.delete_with("a", api::DeleteOptions { dry_run: true, ..Default::default() }).await.unwrap();

    let log = guarded.server.stop("TERM").stderr;
    let lines: Vec<_> = log.lines().filter(|line| line.contains("audit")).collect();
    let expected = [
        ("create", r#"name="a" outcome="OK""#),
        ("create", r#"name="a" outcome="AlreadyExists""#),
        ("patch", r#"outcome="Invalid""#),
        ("update", r#"namespace="default" name="a" outcome="OK""#),
        ("get", r#"outcome="Forbidden""#),
        ("delete", r#"dry_run=true outcome="OK""#),
    ];
    assert_eq!(lines.len(), expected.len(), "{log}");
    for (line, (verb, end)) in lines.iter().zip(expected) {
        assert!(
            line.contains("identity=\"uid:") && line.contains(&format!("verb={verb:?}")) && line.ends_with(end),
            "{line}"
        );
        assert!(!line.contains("hunter2") && !line.contains(char::is_control), "{line}");
    }
}

#[tokio::test]
async fn an_audit_line_has_the_cluster_of_a_backup_and_the_count_of_a_deletion() {
    let guarded = Guarded::start(Some(&[EVERYTHING]));
    let widgets = guarded.objects(WIDGETS);
    for name in ["a", "b", "held"] {
        widgets.add(name, json!({})).await;
    }
    widgets.patch("held", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await.unwrap();
    widgets.delete_all().await.unwrap();
    logged(&guarded.server, r#"deleted=2 terminating=1 outcome="OK""#, 1).await;
    for (given, named) in [("", "default"), ("other", "other")] {
        let request = api::BackupRequest { cluster: given.into() }.encode_to_vec();
        let _ = raw(guarded.channel(), "/stowage.v1.Admin/Backup", &[], framed(&request)).await;
        logged(&guarded.server, &format!(r#"verb="backup" cluster="{named}""#), 1).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_audit_line_of_a_create_that_is_cut_off_has_its_name() {
    let backend = Backend::Etcd(Etcd::start());
    let Backend::Etcd(etcd) = &backend else { unreachable!() };
    let server = backend.setup("").test_kinds().config(&format!("{SERVER}audit: {{writes: true}}")).start();
    let widgets = server.objects(WIDGETS);
    widgets.add("first", json!({})).await;
    etcd.freeze(0);
    let object = WIDGETS.object("cut", json!({}));
    tokio::time::timeout(std::time::Duration::from_secs(1), widgets.create(&object)).await.unwrap_err();
    logged(&server, r#"name="cut" outcome="Cancelled""#, 1).await;
    etcd.thaw(0);
}

#[tokio::test]
async fn no_slip_in_the_log_level_loses_the_audit_log() {
    for (level, is_slip) in [("warning", true), ("stowage=debug", false), ("h2=off, audit=info", false)] {
        let server = Setup::default().config(&policy("")).env("STOWAGE_LOG", level).start();
        discover(server.channel(), &[]).await.refused("Unauthorized");
        logged(&server, r#"outcome="Unauthorized""#, 1).await;
        assert_eq!(server.log().contains("is not a level"), is_slip, "{level}");
    }
}

#[test]
fn the_cli_works_under_a_policy() {
    let guarded = Guarded::start(Some(&[IN_DEFAULT, "verbs: [discover]"]));
    let server = format!("--server=unix:{}/socket", guarded.directory.path().display());
    Setup::default().run(&["get", &WIDGETS.resource(), "-n", "default", &server]).success();
    let denied = Setup::default().run(&["get", "secrets", "-n", "default", &server]);
    assert!(denied.code == Some(1) && denied.stderr.contains("may not list secrets"), "{denied:?}");
}

#[tokio::test]
async fn a_caller_who_has_one_namespace_brings_back_all_that_it_had() {
    let guarded = Guarded::start(Some(&["verbs: ['*'], resources: ['*'], namespaces: [default]", "verbs: [discover]"]));
    let widgets = guarded.objects(WIDGETS);
    widgets.add("a", json!({})).await;
    widgets.delete("a").await.unwrap();
    let server = format!("--server=unix:{}/socket", guarded.directory.path().display());
    assert_eq!(
        Setup::default().run(&["undelete", "-n", "default", &server]).success(),
        "widget.example.com/a restored\n"
    );
}

#[tokio::test]
async fn undelete_has_its_own_verb_and_takes_no_value_of_another_namespace() {
    let request = |namespace: &str, values| api::UndeleteRequest {
        resource: WIDGETS.resource(),
        namespace: namespace.into(),
        values,
        ..Default::default()
    };
    let undelete = async |guarded: &Guarded, request| {
        api::admin_client::AdminClient::new(guarded.channel()).undelete(request).await?.into_inner().message().await
    };
    let writer =
        Guarded::start(Some(&["verbs: [get, list, create, update, delete], resources: ['*'], namespaces: ['*']"]));
    undelete(&writer, request("default", Vec::new())).await.refused("Forbidden").mentions("may not undelete");

    let guarded = Guarded::start(Some(&[IN_DEFAULT]));
    let saved = |key_namespace: &str, own_namespace: &str| {
        let mut widget = WIDGETS.object("a", json!({}));
        widget["metadata"]["namespace"] = own_namespace.into();
        let (key, value) =
            (format!("/registry/example.com/widgets/{key_namespace}/a").into(), widget.to_string().into());
        vec![api::undelete_request::Value { namespace: key_namespace.into(), name: "a".into(), key, value }]
    };
    for namespace in ["other", ""] {
        undelete(&guarded, request(namespace, saved("other", "other"))).await.refused("Forbidden");
    }
    undelete(&guarded, request("default", saved("other", "other"))).await.refused("BadRequest");
    let answer = async |values| undelete(&guarded, request("default", values)).await.unwrap().unwrap();
    assert!(answer(saved("default", "other")).await.error.contains("is of another object"));
    assert_eq!(answer(saved("default", "default")).await.outcome(), api::undelete_response::Outcome::Restored);
}
