//! The README's quickstart, run as it is printed.

use std::process::Command;
use std::{env, fs};

use crate::support::programs::{self, project};
use crate::support::*;

const PRINTED_ADDRESS: &str = "127.0.0.1:7379";

#[test]
#[ignore = "needs grpcurl and kubectl"]
fn the_quickstart_does_what_it_says() {
    let readme = fs::read_to_string(project("README.md")).unwrap();
    let served = readme.lines().find_map(|line| line.strip_prefix("stowage serve -c ")).unwrap();
    let (config, flags) = served.split_once(' ').unwrap();
    let flags = flags.replace(":8080", ":0");
    let server = flags.split(' ').fold(Setup::default().arg("-c").arg(project(config)), Setup::serve_arg).start();

    let mut path = vec![programs::grpcurl().parent().unwrap().to_owned()];
    path.extend(env::split_paths(&env::var_os("PATH").unwrap()));
    let run = |call: &str| -> Value {
        assert!(call.contains(PRINTED_ADDRESS), "{call}");
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(call.replace(PRINTED_ADDRESS, server.address()));
        serde_json::from_str(&Finished::run(shell.env("PATH", env::join_paths(&path).unwrap())).success()).unwrap()
    };
    // A call is a paragraph of a code block.
    let blocks = readme.split("```").filter_map(|block| block.strip_prefix("sh\n"));
    let calls = blocks.flat_map(|block| block.split("\n\n")).filter(|paragraph| paragraph.contains("grpcurl -"));
    let answers: Vec<_> = calls.map(run).collect();
    let [created, legacy, scaled, listed, route] = &answers[..] else { panic!("{answers:#?}") };

    let (created, legacy) = (&created["object"]["value"], &legacy["object"]["value"]);
    assert!(created["metadata"]["uid"].is_string(), "{created}");
    assert!(legacy["apiVersion"].as_str().unwrap().starts_with("legacy.example.com/"), "{legacy}");
    assert_eq!((&legacy["metadata"]["uid"], &legacy["spec"]), (&created["metadata"]["uid"], &created["spec"]));
    assert_eq!(scaled["object"]["value"]["kind"], "Scale");
    assert_eq!(listed["items"].as_array().unwrap().len(), 1);
    assert_eq!(listed["items"][0]["value"]["spec"]["replicas"], 3);
    assert_eq!(route["storedAs"]["value"], "widgets.example.com");
    assert!(route["cluster"]["source"].as_str().unwrap().contains(".yaml"), "{route}");

    let quickstart = readme.split("\n## ").nth(1).unwrap();
    let commands = quickstart.lines().filter_map(|line| line.strip_prefix("stowage get ")).map(|arguments| {
        let words: Vec<_> = ["get", "--server", server.address()].into_iter().chain(arguments.split(' ')).collect();
        Setup::default().run(&words).success()
    });
    let printed: Vec<_> = commands.collect();
    let [table, yaml] = &printed[..] else { panic!("{printed:#?}") };
    let rows: Vec<Vec<_>> = table.lines().map(|row| row.split_whitespace().take(2).collect()).collect();
    assert_eq!(rows, [["NAMESPACE", "NAME"], ["default", "first"]]);
    assert!(yaml.contains("kind: Widget\n") && yaml.contains("replicas: 3\n"), "{yaml}");

    let Some(kubectl) = programs::kubectl() else { return };
    let lines = readme.split("```").find_map(|block| block.strip_prefix("sh\nstowage kubeconfig")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    path.insert(0, kubectl.parent().unwrap().to_owned());
    let mut shell = Command::new("sh");
    shell.arg("-ec").arg(format!("{} kubeconfig{lines}", env!("CARGO_BIN_EXE_stowage"))).current_dir(&folder);
    shell
        .env("PATH", env::join_paths(&path).unwrap())
        .env("HOME", folder.path())
        .env("STOWAGE_SERVER", server.address());
    let table = Finished::run(&mut shell).success();
    assert!(table.lines().nth(1).unwrap().starts_with("first "), "{table}");
}
