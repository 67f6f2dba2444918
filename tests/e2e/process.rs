//! Starting, stopping and crashing.

use api::EventType::{Added, Deleted, Modified};

use crate::support::*;

#[tokio::test]
async fn acknowledged_writes_and_their_history_survive_a_kill() {
    let server = Setup::default().test_kinds().start();
    let widgets = server.objects(WIDGETS);
    let first = widgets.add("kept", json!({})).await;
    widgets.add("removed", json!({})).await;
    let kept = widgets.patch("kept", json!({"spec": {"size": 2}})).await.unwrap();
    let removed = parse(widgets.delete("removed").await.unwrap().object);

    let server = server.crash_and_restart();
    let widgets = server.objects(WIDGETS);
    assert_eq!(widgets.list().await.unwrap().items, [kept]);
    let later = widgets.add("later", json!({})).await;
    assert!(version_of(&later).parse::<u64>().unwrap() > version_of(&removed).parse().unwrap());
    let mut watcher = widgets.watch(version_of(&first)).await.unwrap();
    for (kind, name) in [(Added, "removed"), (Modified, "kept"), (Deleted, "removed"), (Added, "later")] {
        watcher.expect(kind, name).await;
    }
}

#[tokio::test]
async fn a_second_process_on_one_embedded_file_is_refused() {
    let server = Setup::default().test_kinds().start();
    let second = server.setup().fail_to_start();
    assert_eq!(second.code, Some(1), "{second:?}");
    assert!(second.stderr.contains("default.redb") && second.stderr.contains("process"), "{second:?}");
    server.objects(WIDGETS).add("unharmed", json!({})).await;
}

#[tokio::test]
async fn a_signal_ends_open_watches_and_exits_cleanly() {
    for signal in ["TERM", "INT"] {
        let server = Backend::Embedded.serve();
        let mut watcher = server.objects(WIDGETS).watch("").await.unwrap();
        let stopping = tokio::task::spawn_blocking(move || server.stop(signal));
        watcher.next().await.refused("ServiceUnavailable");
        assert_eq!(stopping.await.unwrap().success(), "", "logs belong on standard error");
    }
}

#[test]
fn the_exit_status_tells_a_failure_from_wrong_usage() {
    let setup = Setup::default();
    for (command, code, mentions) in [
        (&["--help"][..], 0, "serve"),
        (&["--version"], 0, env!("CARGO_PKG_VERSION")),
        (&[], 2, "Usage"),
        (&["serve", "--no-such-flag"], 2, "--no-such-flag"),
        (&["explain"], 2, "RESOURCE"),
        (&["explain", "widgets.example.com", "-o", "xml"], 2, "xml"),
        (&["explain", "widgets.example.com"], 1, "widgets.example.com"),
        (&["explain", "widgets.example.com", "-c", "missing.yaml"], 1, "missing.yaml"),
    ] {
        let finished = setup.run(command);
        let said = if code == 0 { &finished.stdout } else { &finished.stderr };
        assert!(finished.code == Some(code) && said.contains(mentions), "{command:?}: {finished:?}");
    }
}

#[test]
fn a_bad_configuration_stops_the_start_and_creates_nothing() {
    let setup = Backend::Embedded.setup("overrides: [{resource: widgets.example.com, cluster: nowhere}]").test_kinds();
    let finished = setup.fail_to_start();
    assert!(finished.code == Some(1) && finished.stderr.contains("nowhere"), "{finished:?}");
    assert!(!setup.data_dir().exists());
}

#[test]
fn an_address_that_is_taken_stops_the_start() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let finished = Setup::default().arg("--listen").arg(&address).fail_to_start();
    assert!(finished.code == Some(1) && finished.stderr.contains(&address), "{finished:?}");
}

#[test]
fn a_connection_that_sends_nothing_does_not_hold_up_the_exit() {
    let server = Setup::default().arg("--shutdown-timeout=1h").start();
    let mut silent = std::net::TcpStream::connect(server.address()).unwrap();
    // The server's SETTINGS show that it has taken the connection.
    std::io::Read::read_exact(&mut silent, &mut [0]).unwrap();
    assert_eq!(server.stop("TERM").code, Some(0));
}

#[test]
#[cfg(target_os = "linux")]
fn the_limit_on_open_files_is_raised_to_the_hard_one() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    // The server inherits this, and one file less harms no other test.
    let hard = getrlimit(Resource::Nofile).maximum.unwrap();
    setrlimit(Resource::Nofile, Rlimit { current: Some(hard - 1), maximum: Some(hard) }).unwrap();
    let server = Setup::default().start();
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", server.process_id())).unwrap();
    let soft = limits.split_once("Max open files").unwrap().1.split_whitespace().next().unwrap();
    assert_eq!(soft, hard.to_string());
}
