use std::fs;

use super::*;

#[test]
fn each_object_is_created_configured_or_unchanged() {
    let server = serve();
    for (flags, text, outcome) in [
        (" --dry-run", "one", "created (server dry run)"),
        ("", "one", "created"),
        ("", "one", "unchanged"),
        (" --dry-run=server", "two", "configured (server dry run)"),
        (" --dry-run=none", "two", "configured"),
    ] {
        let finished = feed(&server, &format!("apply -f -{flags}"), note("a", "", text));
        assert_eq!(finished.stderr, "");
        assert_eq!(finished.success(), format!("note.example.com/a {outcome}\n"));
    }
}

#[test]
fn a_conflict_names_the_field_and_the_way_out() {
    let server = serve();
    apply(&server, &note("a", "", "one"));
    let finished = feed(&server, "apply -f - --field-manager other", note("a", "", "two"));
    assert!(finished.stderr.contains("<stdin>:6:") && finished.stderr.contains(".spec.text"), "{finished:?}");
    finished.fails("--force-conflicts");
    feed(&server, "apply -f - --field-manager other --force-conflicts", note("a", "", "two")).success();
    assert_eq!(get_json(&server, "notes a")["spec"]["text"], "two");
}

#[test]
fn a_crd_and_its_objects_come_and_go_in_one_file_in_any_order() {
    let (server, text) = (Setup::default().start(), format!("{}---\n{NOTES}", note("a", "", "one")));
    feed(&server, "apply -f - --dry-run", &text).exits(0, "not checked");
    let crd = "customresourcedefinition.apiextensions.k8s.io/notes.example.com";
    assert_eq!(apply(&server, &text), format!("{crd} created\nnote.example.com/a created\n"));
    assert_eq!(apply(&server, &text), format!("{crd} unchanged\nnote.example.com/a unchanged\n"));
    let deleted = feed(&server, "delete -f -", format!("{NOTES}{}", note("a", "", "one"))).success();
    assert_eq!(deleted, format!("note.example.com/a deleted\n{crd} deleted\n"));
}

#[test]
fn a_bad_document_is_named_by_its_line_and_the_others_are_applied() {
    let server = serve();
    for (index, (bad, message)) in [
        ("---\na: b: c\n".to_owned(), "<stdin>:8: "),
        ("---\nkind: Note\n".to_owned(), "<stdin>:8: apiVersion is missing"),
        ("---\n- 1\n".to_owned(), "<stdin>:8: expected an object"),
        (note("123", "", "x"), "<stdin>:10: metadata.name must be a string"),
        (note("x", "", "x").replace("Note", "Nota"), "<stdin>:9: the server has no kind \"Nota\""),
        (note("x", "", &"x".repeat(5001)), "<stdin>:12: note.example.com/x: "),
        (note("x", "", "[]"), "<stdin>:12: note.example.com/x: "),
        (note("x", "namespace: far", "x"), "<stdin>:10: the namespace is \"far\""),
    ]
    .into_iter()
    .enumerate()
    {
        let text = [note(&format!("a{index}"), "", "x"), bad, note(&format!("b{index}"), "", "x")].concat();
        let finished = feed(&server, "apply -f - -n near", text);
        assert_eq!(finished.stdout, format!("note.example.com/a{index} created\nnote.example.com/b{index} created\n"));
        finished.fails(message);
    }
    feed(&server, "apply -f -", "# nothing\n").fails("no object");
}

#[test]
fn every_form_of_file_gives_the_same_objects() {
    let server = serve();
    let yaml = note("a", "", "é") + &note("b", "", "é");
    apply(&server, &yaml);
    let bare = |name: &str| json!({"metadata": {"name": name}, "spec": {"text": "é"}});
    let [a, b] = ["a", "b"].map(|name| {
        json!({"apiVersion": "example.com/v1", "kind": "Note", "metadata": {"name": name}, "spec": {"text": "é"}})
    });
    let texts = [
        format!("\u{feff}{}", yaml.replace('\n', "\r\n")),
        format!("%YAML 1.1\n{yaml}...\n"),
        format!("{a:#}\n{b}"),
        format!("{a} # first\n---\n{b}\n"),
        json!({"apiVersion": "v1", "kind": "List", "items": [a, b]}).to_string(),
        json!({"apiVersion": "example.com/v1", "kind": "NoteList", "items": [bare("a"), bare("b")]}).to_string(),
    ];
    let utf16 = format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let printed = feed(&server, "apply -f -", &bytes).success();
        assert_eq!(printed, "note.example.com/a unchanged\nnote.example.com/b unchanged\n", "{bytes:?}");
    }
}

#[test]
fn a_manifest_is_read_as_kubectl_reads_it() {
    let server = serve();
    let plain = note("a", "", "$");
    for (manifest, text, warning) in [
        (plain.replace("$\n", "|\n    last"), "last\n", ""),
        (plain.replace('$', "first\n  text: second"), "second", "<stdin>:7: spec.text is given twice"),
        (plain.replace('$', "\"safe\"# note"), "safe", ""),
        (plain.replace("\n  text: $", " {\n\ttext: -}"), "-", ""),
        (plain.replace("---\n", "---\n\u{feff}"), "$", ""),
    ] {
        let finished = feed(&server, "apply -f -", &manifest);
        assert!(finished.stderr.contains(warning) && finished.stderr.is_empty() == warning.is_empty(), "{finished:?}");
        assert_eq!(get_json(&server, "notes a")["spec"]["text"], text, "{manifest}");
    }
}

#[test]
fn a_directory_gives_its_manifests_by_name() {
    let (server, directory) = (serve(), tempfile::tempdir().unwrap());
    fs::create_dir(directory.path().join("inner")).unwrap();
    for (file, name) in [("b.yml", "b"), ("a.yaml", "a"), ("c.txt", "c"), ("inner/d.yaml", "d")] {
        fs::write(directory.path().join(file), note(name, "", "x")).unwrap();
    }
    let run = |words| Finished::run(command(server.address(), words).current_dir(&directory));
    assert_eq!(run("apply -f .").success(), "note.example.com/a created\nnote.example.com/b created\n");
    let finished = run("apply -f missing.yaml -R -f .");
    assert!(finished.stdout.ends_with("b unchanged\nnote.example.com/d created\n"), "{finished:?}");
    finished.fails("cannot read missing.yaml");
}

#[test]
fn what_get_prints_can_be_applied_to_another_server() {
    let (first, second) = (serve(), serve());
    apply(
        &first,
        &(note("a", "namespace: far", "\"yes\"") + "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: m}}"),
    );
    let printed = run(&first, "get notes,cm -A -o yaml").success();
    assert_eq!(apply(&first, &printed), "note.example.com/a unchanged\nconfigmap/m unchanged\n");
    assert_eq!(apply(&second, &printed), "note.example.com/a created\nconfigmap/m created\n");
    assert_eq!(get_json(&second, "notes a -n far")["spec"]["text"], "yes");
}

#[test]
fn a_passthrough_object_is_replaced_and_keeps_its_digits() {
    let lifecycle = "notes.example.com, annotations: {stowage.dev/lifecycle: Passthrough}}";
    let server = Setup::default().config(&NOTES.replace("notes.example.com}", lifecycle)).start();
    let text = r#"{"kind": "Note", "apiVersion": "example.com/v1", "metadata": {"name": "a", "managedFields": [{}]}, "n": 1.50}"#;
    assert_eq!(apply(&server, text), "note.example.com/a created\n");
    assert!(run(&server, "get notes a -o json").success().contains("\"n\": 1.50"));
    for form in ["json", "yaml"] {
        let printed = run(&server, &format!("get notes -o {form}")).success();
        assert_eq!(apply(&server, &printed), "note.example.com/a unchanged\n", "{form}");
    }
    assert_eq!(apply(&server, &note("a", "", "x")), "note.example.com/a configured\n");
    let stored = get_json(&server, "notes a --show-managed-fields");
    assert_eq!((&stored["n"], &stored["metadata"]["managedFields"]), (&Value::Null, &json!([{}])));
}

#[test]
fn a_comment_may_touch_a_marker_and_a_tab_is_named() {
    let server = Setup::default().start();
    let map = |name: &str| format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n");
    let applied = apply(&server, &format!("---#first\n{}---#second\n{}", map("a"), map("b")));
    assert_eq!(applied.lines().count(), 2, "{applied}");
    let tabbed = format!("{}---\n{}", map("a"), map("c").replace("  ", "\t"));
    feed(&server, "apply -f -", tabbed).fails("indent with spaces, not tabs");
}
