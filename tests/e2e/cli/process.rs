use super::*;

#[test]
fn a_server_that_is_absent_or_frozen_is_a_failure_with_advice() {
    let directory = tempfile::tempdir().unwrap();
    let absent = format!("unix:{}", directory.path().join("socket").display());
    for words in ["get notes", "watch notes", "delete notes a", "resources", "backends"] {
        Finished::run(&mut command(&absent, words)).fails(&format!("stowage serve --listen {absent}"));
    }
    Finished::run(&mut command("nonsense", "resources")).exits(2, "STOWAGE_SERVER");
    let server = serve();
    Finished::run(&mut command(&absent, &format!("resources --server {}", server.address()))).success();
    server.signal("STOP");
    run(&server, "get notes --request-timeout 200ms").fails("--request-timeout");
}

#[test]
fn every_command_is_quiet_on_a_closed_pipe() {
    let server = serve();
    apply(&server, &(note("a", "", "x") + &note("b", "", "x")));
    for words in [
        "--version",
        "--help",
        "completion bash",
        "config defaults",
        "explain pods",
        "resources",
        "backends",
        "rewrite notes.example.com",
        "get notes",
        "watch notes",
        "delete notes a b",
    ] {
        let (_, writer) = std::io::pipe().unwrap();
        let finished = Finished::run(command(server.address(), words).stdout(writer));
        assert_eq!((finished.code, &*finished.stderr), (Some(0), ""), "{words}");
    }
    assert_eq!(run(&server, "get notes").success(), "", "a delete goes on when nobody reads");
}

#[test]
fn the_version_completions_and_resources_are_printed() {
    let server = serve();
    assert_eq!(run(&server, "--version").success(), format!("stowage {}\n", env!("CARGO_PKG_VERSION")));
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(run(&server, &format!("completion {shell}")).success().contains("force-conflicts"), "{shell}");
    }
    assert_eq!(
        run(&server, "resources --api-group example.org").success(),
        "NAME    SHORTNAMES   APIVERSION       NAMESPACED   KIND\nzones                example.org/v1   false        Zone\n"
    );
    let names = run(&server, "resources --namespaced=false -o name").success();
    assert!(names.contains("zones.example.org\n") && !names.contains("notes"), "{names}");
}

#[test]
fn an_unhealthy_backend_is_a_failure() {
    assert!(run(&serve(), "backends").success().contains(" true"));
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let server = Setup::default().arg("--etcd-servers-overrides").arg(format!("/events#{url}")).start();
    let finished = run(&server, "backends");
    assert!(finished.stdout.lines().any(|line| line.starts_with(&url) && line.contains(" false")), "{finished:?}");
    finished.fails("1 of 2 backends are unhealthy");
}
