use std::io::{BufRead, BufReader, Read};
use std::process::Child;
use std::sync::mpsc::{Receiver, channel};

use super::*;
use crate::support::proxy::Proxy;

struct Running {
    child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
}

impl Running {
    fn start(address: &str, words: &str) -> Self {
        let mut child = command(address, words).spawn().unwrap();
        Self { stdout: lines(child.stdout.take().unwrap()), stderr: lines(child.stderr.take().unwrap()), child }
    }

    #[track_caller]
    fn prints(&self, expected: &[&str]) {
        for line in expected {
            assert_eq!(self.stdout.recv_timeout(PATIENCE).unwrap(), *line);
        }
    }

    #[track_caller]
    fn says(&self, text: &str) {
        while !self.stderr.recv_timeout(PATIENCE).unwrap().contains(text) {}
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn lines(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = channel();
    std::thread::spawn(move || BufReader::new(pipe).lines().map_while(Result::ok).try_for_each(|it| sender.send(it)));
    receiver
}

#[test]
fn a_watch_prints_each_change_once_through_a_broken_connection() {
    let server = serve();
    let proxy = Proxy::to(server.address());
    apply(&server, &note("a", "", "one"));
    let events = Running::start(proxy.url().trim_start_matches("http://"), "watch notes");
    let named = Running::start(server.address(), "get notes a -w --no-headers");
    events.prints(&["EVENT      NAME   TEXT   GENERATION", "ADDED      a      one    1"]);
    named.prints(&["a     one   1"]);
    apply(&server, &note("b", "", "one"));
    events.prints(&["ADDED      b      one    1"]);
    proxy.cut();
    apply(&server, &note("a", "", "two"));
    run(&server, "delete notes b").success();
    events.prints(&["MODIFIED   a      two    2", "DELETED    b      one    1"]);
    events.says("watching again");
    named.prints(&["a     two   2"]);
}

#[test]
fn a_watch_that_cannot_resume_says_so_and_prints_what_it_missed() {
    let directory = tempfile::tempdir().unwrap();
    let socket = format!("unix:{}", directory.path().join("socket").display());
    let first = Setup::default().config(NOTES).arg("--listen").arg(&socket).start();
    apply(&first, &["changed", "gone", "p", "q", "r"].map(|name| note(name, "", "one")).concat());
    run(&first, "delete notes p q r").success();
    let watch = Running::start(&socket, "watch notes -o name");
    watch.prints(&["ADDED note.example.com/changed", "ADDED note.example.com/gone"]);
    first.stop("TERM");
    watch.says("the watch broke");

    // Another store, which has not reached the watch's version.
    let second = Setup::default().config(NOTES).start();
    apply(&second, &(note("new", "", "one") + &note("changed", "", "two")));
    let copy = directory.path().join("copy.redb");
    std::fs::copy(second.setup().data_dir().join("default.redb"), &copy).unwrap();
    let storage = storage_configuration(&[format!("{{name: default, embedded: {{path: {}}}}}", copy.display())], "");
    let _third = Setup::default().config(NOTES).config(&storage).arg("--listen").arg(&socket).start();
    watch.says("listing again");
    watch.prints(&["MODIFIED note.example.com/changed", "ADDED note.example.com/new", "DELETED note.example.com/gone"]);
}
