use super::*;

fn serve_notes() -> Server {
    let server = serve();
    let notes =
        [note("a", "labels: {x: p, z: q}", "日本語"), note("bbbbbb", "", "b"), note("c", "namespace: far", "c")];
    apply(&server, &notes.concat());
    server
}

#[test]
fn tables_are_aligned_by_width_on_the_screen() {
    let server = serve_notes();
    for (words, expected) in [
        ("get notes", "NAME     TEXT     GENERATION\na        日本語   1\nbbbbbb   b        1\n"),
        ("get notes -n far -o wide", "NAME   TEXT   GENERATION   TYPE\nc      c      1            Note\n"),
        ("get notes -A --field-selector metadata.name=c --no-headers", "far   c     c     1\n"),
        ("get notes -l x=p --show-labels --no-headers", "a     日本語   1     x=p,z=q\n"),
        ("get notes -A -o name", "note.example.com/a\nnote.example.com/bbbbbb\nnote.example.com/c\n"),
        ("get notes,zones -n far --no-headers", "note.example.com/c   c     1\n"),
        ("get notes missing --ignore-not-found -o json", ""),
    ] {
        assert_eq!(run(&server, words).success(), expected, "{words}");
    }
    assert_eq!(run(&server, "get notes -n empty").stderr, "No resources found in empty namespace.\n");
    assert_eq!(get_json(&server, "notes -n empty")["items"], json!([]));
}

#[test]
fn a_type_goes_by_any_of_kubectls_names() {
    let server = serve_notes();
    for name in ["note", "NOTES", "Note", "nt", "desk", "notes.example.com", "nt.example", "Note.v1.example.com"] {
        assert_eq!(run(&server, &format!("get {name}/a -o name")).success(), "note.example.com/a\n", "{name}");
    }
    apply(&server, "{apiVersion: v1, kind: Event, metadata: {name: e}}");
    apply(&server, "{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {k: dg==}}");
    assert_eq!(run(&server, "get ev/e secrets.v1./s -o name").success(), "event/e\nsecret/s\n");
    assert_eq!(get_json(&server, "secret s")["data"], json!({"k": "dg=="}));
    for (words, code, message) in [
        ("get widgets", 1, "widgets.example.com, widgets.legacy.example.com"),
        ("get ntoes", 1, "did you mean no"),
        ("get notes.v9.example.com", 1, "no resource type"),
        ("get", 2, "name a resource type"),
        ("get notes notes/a", 2, "TYPE/NAME"),
        ("get notes a -l x=p", 2, "not both"),
        ("get notes a -A", 2, "-n in place of -A"),
        ("get notes,zones -w", 2, "one type"),
    ] {
        run(&server, words).exits(code, message);
    }
}

#[test]
fn a_missing_object_does_not_hide_the_others() {
    let finished = run(&serve_notes(), "get notes missing a -o name");
    assert_eq!(finished.stdout, "note.example.com/a\n");
    finished.fails("missing");
}

#[tokio::test]
async fn versions_subresources_and_managed_fields_come_on_request() {
    let server = serve();
    apply(&server, &GADGETS.object("g", json!({"replicas": 3})).to_string());
    assert_eq!(get_json(&server, "gadgets g")["apiVersion"], "example.com/v2");
    assert_eq!(get_json(&server, "gadgets.v1.example.com g")["apiVersion"], "example.com/v1");
    assert_eq!(get_json(&server, "gadgets g --subresource scale")["kind"], "Scale");
    assert!(run(&server, "get gadgets --subresource scale").success().contains("\ng      3         0"));
    assert!(get_json(&server, "gadgets g")["metadata"]["managedFields"].is_null());
    assert_eq!(
        get_json(&server, "gadgets g --show-managed-fields")["metadata"]["managedFields"][0]["manager"],
        "stowage"
    );
}

#[tokio::test]
async fn a_list_larger_than_a_message_is_whole_and_ends_quietly_at_a_closed_pipe() {
    let server = serve();
    for index in 0..10 {
        server.objects(ZONES).add(&format!("z{index}"), json!({"text": "x".repeat(500_000)})).await;
    }
    assert_eq!(get_json(&server, "zones")["items"].as_array().unwrap().len(), 10);
    assert_eq!(run(&server, "get zones").success().lines().count(), 11);
    let mut child = command(server.address(), "get zones -o json").spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
}

#[tokio::test]
async fn control_characters_never_come_out_raw_and_documents_keep_their_value() {
    let server = serve();
    let is_raw = |c: char| c != '\n' && (c.is_control() || "\u{202e}\u{2066}\u{200f}".contains(c));
    for text in ["a\x1b[2J\x07\r\t\x7f\u{9b}\u{202e}\u{2066}\"\\", "two\nlines \u{202e}\u{200f}x\n"] {
        let object = json!({
            "apiVersion": "example.com/v1", "kind": "Note", "metadata": {"name": "a"}, "spec": {"text": text},
        });
        apply(&server, &object.to_string());
        for form in ["wide", "json", "yaml"] {
            let printed = run(&server, &format!("get notes -o {form}")).success();
            assert!(!printed.contains(is_raw), "{printed:?}");
            match form {
                "wide" => assert_eq!(printed.lines().count(), 2),
                _ => assert_eq!(apply(&server, &printed), "note.example.com/a unchanged\n"),
            }
        }
        assert_eq!(get_json(&server, "notes a")["spec"]["text"], text);
        let misnamed = json!({"apiVersion": "example.com/v1", "kind": "Note", "metadata": {"name": text}});
        let finished = feed(&server, "apply -f -", misnamed.to_string());
        assert!(!finished.stderr.contains(is_raw) && finished.stderr.lines().count() == 1, "{finished:?}");
    }
}

#[tokio::test]
#[ignore = "needs kubectl"]
async fn templates_and_sorting_are_as_in_kubectl() {
    let Some(kubectl) = programs::kubectl() else { return };
    let port = etcd::Port::claim();
    let server = Setup::default().test_kinds().arg(format!("--http-listen=127.0.0.1:{}", port.number)).start();
    for (name, size, memory) in [("w10", 9, "1Gi"), ("w2", 100, "900Mi"), ("w1", -3, "2G")] {
        let ports = json!([{"name": "http", "port": size}, {"name": "dns", "port": 53}]);
        let spec = json!({"size": size, "memory": memory, "ports": ports, "tags": {"a.b/c": name, "on": true}});
        server.objects(GADGETS).add(name, spec).await;
    }
    let cache = tempfile::TempDir::new().unwrap();
    for arguments in [
        &["-o", "jsonpath={.items[*].metadata.name}"][..],
        &["w2", "-o", r"jsonpath={.spec.tags.a\.b/c} has {.spec.ports[?(@.name=='dns')].port}{.spec.missing}"],
        &["-o", r#"jsonpath={range .items[*]}{.metadata.name}{"\t"}{.spec.ports}{"\n"}{end}"#],
        &["w1", "-o", "jsonpath={.spec['size','memory']} {.spec.tags} {..port}"],
        &["-o", "custom-columns=NAME:metadata.name,PORTS:.spec.ports[*].port,TAGS:{.spec.tags},NONE:.status.phase"],
        &["--no-headers", "-o", "custom-columns=A:.metadata.name,B:.spec.size"],
        &["-o", "name", "--sort-by=.spec.size"],
        &["-o", "name", "--sort-by={.spec.memory}"],
        &["-o", "name", "--sort-by=metadata.name"],
    ] {
        let mut theirs = Command::new(&kubectl);
        theirs.args(["--kubeconfig=/dev/null", "--server", &port.url("http"), "--cache-dir"]).arg(cache.path());
        let theirs = Finished::run(theirs.args(["get", "gadgets.v2.example.com"]).args(arguments)).success();
        let ours = Finished::run(command(server.address(), "get gadgets.v2.example.com").args(arguments)).success();
        assert_eq!(ours, theirs, "{arguments:?}");
    }
    run(&server, "get gadgets -o jsonpath={.items").exits(2, "is not closed");
    run(&server, "get gadgets --sort-by=.spec.sise").fails("none of the gadgets.example.com has the field");
}
