use super::*;

#[test]
fn only_what_is_asked_for_goes() {
    let server = serve();
    let notes = [("a", ""), ("b", "labels: {x: p}"), ("c", ""), ("d", "namespace: far")];
    apply(&server, &notes.map(|(name, metadata)| note(name, metadata, "x")).concat());
    for words in [
        "",
        " notes",
        " notes -A",
        " notes -l=",
        " notes --field-selector=,",
        " notes a --all",
        " notes --all -n=",
        " notes ",
    ] {
        assert_eq!(run(&server, &format!("delete{words}")).code, Some(2), "{words}");
    }
    run(&server, "delete notes missing").fails("missing");
    for (words, expected) in [
        ("notes missing --ignore-not-found", ""),
        ("notes a --dry-run", "note.example.com/a deleted (server dry run)\n"),
        ("nt/a", "note.example.com/a deleted\n"),
        ("notes -l x=p", "note.example.com/b deleted\n"),
        ("notes --all", "note.example.com/c deleted\n"),
        ("notes --all -A", "note.example.com/d in far deleted\n"),
    ] {
        assert_eq!(run(&server, &format!("delete {words}")).success(), expected, "{words}");
    }
    assert_eq!(run(&server, "get notes -A").success(), "");
}

#[test]
fn an_object_that_stays_is_said_to_be_terminating() {
    let server = serve();
    apply(&server, &(note("a", "finalizers: [example.com/hold]", "x") + &note("b", "", "x")));
    apply(&server, "{apiVersion: v1, kind: Namespace, metadata: {name: c}}");
    for (words, expected) in [
        ("delete notes a", "note.example.com/a is terminating, held by example.com/hold\n"),
        ("delete notes b --cascade orphan", "note.example.com/b is terminating, held by orphan\n"),
        ("delete ns c", "namespace/c is terminating, held by kubernetes\n"),
    ] {
        assert_eq!(run(&server, words).success(), expected);
    }
}

#[test]
fn a_value_whose_key_is_lost_is_named_and_goes_only_on_request() {
    let encryption = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{
            "resources": ["notes.example.com"],
            "providers": [{"aesgcm": {"keys": [{"name": "k", "secret": "a".repeat(42) + "A="}]}}],
        }],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, encryption.to_string()).unwrap();
    let server = Setup::default().config(NOTES).arg("-c").arg(file.path()).start();
    apply(&server, &note("lost", "", "x"));
    std::fs::write(&file, encryption.to_string().replace("aaaa", "bbbb")).unwrap();
    let server = server.crash_and_restart();
    run(&server, "delete notes lost --unreadable").fails("--forget-key");
    let finished = run(&server, "rewrite notes.example.com --forget-key aesgcm:k");
    assert!((finished.stdout + &finished.stderr).contains("lost"));
    apply(&server, &note("sound", "", "x"));

    let finished = run(&server, "get notes -o name");
    assert_eq!(finished.stdout, "note.example.com/sound\n");
    finished.fails("bring it back, `stowage delete notes.example.com lost -n default --unreadable` destroys it");
    run(&server, "delete notes lost").fails("--unreadable");
    let finished = run(&server, "delete notes lost sound --unreadable");
    assert_eq!((finished.code, &*finished.stdout), (Some(1), "note.example.com/lost deleted\n"));
    assert_eq!(run(&server, "get notes -o name").success(), "note.example.com/sound\n");
}
