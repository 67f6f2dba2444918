//! A full disk: reads go on, writes say why they fail, and room brings them back.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use api::EventType::Added;

use super::*;

/// A small tmpfs in a mount namespace of its own, which lasts until its process loses its input.
struct SmallDisk {
    holder: Child,
    path: PathBuf,
    _mount_point: tempfile::TempDir,
}

impl SmallDisk {
    fn mount() -> Option<Self> {
        let mount_point = tempfile::tempdir().unwrap();
        let script = r#"mount -t tmpfs -o size=6m none "$0" && echo mounted && read -r _"#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(mount_point.path());
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
        let is_mounted = BufReader::new(holder.stdout.take().unwrap()).lines().next().is_some();
        let path = PathBuf::from(format!("/proc/{}/root{}", holder.id(), mount_point.path().display()));
        Some(Self { holder, path, _mount_point: mount_point }).filter(|disk| is_mounted && disk.path.exists())
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.holder.wait();
    }
}

/// Without a cache, so that each read reaches the file.
fn serve(file: &Path) -> Server {
    let cluster = format!("{{name: main, embedded: {{path: {file:?}}}}}");
    Setup::default().config(&storage_configuration(&[cluster], "")).test_kinds().arg("--watch-cache=false").start()
}

async fn assert_holds(widgets: &Objects, written: &[Value]) {
    for object in written {
        assert_eq!(&widgets.get(name_of(object)).await.unwrap(), object);
    }
}

/// Writes until several have failed, beside a reader that must never fail.
async fn fill(server: &Server, written: &mut Vec<Value>) {
    let (widgets, first) = (server.objects(WIDGETS), written[..1].to_vec());
    let write = async {
        let mut failures = 0;
        while failures < 5 {
            let name = format!("w{}-{failures}", written.len());
            match widgets.create(&WIDGETS.object(&name, json!({"text": "x".repeat(100_000)}))).await {
                Ok(object) => written.push(object),
                failed => {
                    failed.refused("TooManyRequests").mentions("a.redb has no room to grow");
                    failures += 1;
                }
            }
        }
    };
    let read = async {
        loop {
            assert_holds(&widgets, &first).await;
        }
    };
    tokio::select! { () = write => {}, () = read => {} }
    assert_holds(&widgets, written).await;
}

async fn assert_recovers(server: &Server, make_room: impl FnOnce(), written: &mut Vec<Value>) {
    let widgets = server.objects(WIDGETS);
    let mut watch = widgets.watch(&widgets.list_with(|it| it.limit = 1).await.unwrap().resource_version).await.unwrap();
    make_room();
    let name = format!("after-{}", written.len());
    let object = WIDGETS.object(&name, json!({"text": "x".repeat(100_000)}));
    written.push(eventually("it writes again", async || widgets.create(&object).await.ok()).await);
    watch.expect(Added, &name).await;
    assert_holds(&widgets, written).await;
}

#[tokio::test]
async fn a_full_disk_stops_only_writes() {
    let Some(disk) = SmallDisk::mount() else {
        assert!(
            std::env::var_os("CI").is_none(),
            "cannot mount a tmpfs: `unshare --map-root-user --mount` must work in CI"
        );
        // Not `eprintln!`, which is hidden when a test passes.
        return std::io::stderr().write_all(b"SKIPPED a_full_disk_stops_only_writes: cannot mount a tmpfs\n").unwrap();
    };
    let (mut server, filler) = (serve(&disk.path.join("a.redb")), disk.path.join("filler"));
    let mut written = vec![server.objects(WIDGETS).add("first", json!({})).await];
    for round in 0..rounds("STOWAGE_TEST_FULL_DISKS", 2) {
        assert!(fs::write(&filler, vec![1; 6 << 20]).is_err());
        fill(&server, &mut written).await;
        let backup = tempfile::NamedTempFile::new().unwrap();
        if round % 2 == 1 {
            server = server.crash_and_restart();
            assert_holds(&server.objects(WIDGETS), &written).await;
            stowage(&["backup", "--server", server.address()], backup.path()).success();
        }
        assert_recovers(&server, || fs::remove_file(&filler).unwrap(), &mut written).await;
        for object in written.split_off(1) {
            server.objects(WIDGETS).delete(name_of(&object)).await.unwrap();
        }
        drop_ballast(&server.objects(GADGETS), AdminClient::new(server.channel())).await.unwrap();
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_file_size_limit_stops_only_writes() {
    let directory = tempfile::tempdir().unwrap();
    let server = serve(&directory.path().join("a.redb"));
    let limit = |bytes: &str| {
        let arguments = [format!("--pid={}", server.process_id()), format!("--fsize={bytes}:")];
        Finished::run(Command::new("prlimit").args(arguments)).success();
    };
    let mut written = vec![server.objects(WIDGETS).add("first", json!({})).await];
    limit("2000000");
    fill(&server, &mut written).await;
    assert_recovers(&server, || limit("unlimited"), &mut written).await;
    assert_holds(&server.crash_and_restart().objects(WIDGETS), &written).await;
}
