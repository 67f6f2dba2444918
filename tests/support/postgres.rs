//! A real PostgreSQL for tests, on loopback. It is stopped on drop.
//!
//! Its programs are in the folder that `STOWAGE_TEST_POSTGRES` names. The user `stowage` owns a database of that name,
//! and is no superuser.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::Port;

const START_DEADLINE: Duration = Duration::from_secs(60);
/// PostgreSQL does not run as root.
const NOBODY: u32 = 65534;
const SMALL: [&str; 2] = ["shared_buffers=32MB", "max_wal_size=256MB"];

static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    std::env::var_os("STOWAGE_TEST_POSTGRES").expect("STOWAGE_TEST_POSTGRES is set, as scripts/test does").into()
});

/// A new data directory takes a second to make, so one is kept for every later test to copy.
static TEMPLATE: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    (run(&mut program("postgres", &["--version"])), rustix::process::geteuid().as_raw()).hash(&mut hasher);
    let template = std::env::temp_dir().join(format!("stowage-test-postgres-{:x}", hasher.finish()));
    if !template.exists() {
        let mut server = Postgres::create(&SMALL, &["--wal-segsize=1"]);
        server.stop();
        // Another process may have been quicker.
        let _ = fs::rename(server.data_dir(), &template);
    }
    template
});

fn unprivileged(mut command: Command) -> Command {
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir("/").stdin(Stdio::null());
    command
}

fn program(name: &str, arguments: &[&str]) -> Command {
    let mut command = unprivileged(Command::new(PROGRAMS.join(name)));
    command.args(arguments);
    command
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

fn copy(from: &Path, to: &Path) {
    run(unprivileged(Command::new("cp")).arg("-a").args([from, to]));
}

fn hand_over(path: &Path) {
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).expect("root can give a file away");
    }
}

pub struct Postgres {
    port: Port,
    directory: TempDir,
    process: Option<Child>,
    settings: &'static [&'static str],
}

impl Postgres {
    fn empty(settings: &'static [&'static str]) -> Self {
        let directory = TempDir::new().expect("a temporary directory");
        hand_over(directory.path());
        Self { port: Port::claim(), directory, process: None, settings }
    }

    /// Slower than [`Self::start`]. Without settings and flags, it has PostgreSQL's own defaults.
    pub fn create(settings: &'static [&'static str], initdb_flags: &[&str]) -> Self {
        let mut server = Self::empty(settings);
        let flags = ["--username=postgres", "--auth=trust", "--no-sync", "--no-locale"];
        run(program("initdb", &flags).args(initdb_flags).arg(server.data_dir()));
        server.restart();
        run(&mut server.client("createuser", &["stowage"]));
        run(&mut server.client("createdb", &["--owner=stowage", "stowage"]));
        server
    }

    /// Of the postmaster, whose children do the work.
    pub fn process_id(&self) -> Option<u32> {
        self.process.as_ref().map(Child::id)
    }

    pub fn start() -> Self {
        let mut server = Self::empty(&SMALL);
        copy(&TEMPLATE, &server.data_dir());
        server.restart();
        server
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port.number)
    }

    pub fn url(&self) -> String {
        Self::url_at(&self.address())
    }

    pub fn url_at(address: &str) -> String {
        format!("postgres://stowage@{}/stowage", address.trim_start_matches("http://"))
    }

    fn data_dir(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    /// Puts a file into the data directory, for the server alone to read.
    pub fn write_file(&self, name: &str, content: &str) {
        let path = self.data_dir().join(name);
        fs::write(&path, content).expect("the data directory takes a file");
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).expect("the file is ours");
        hand_over(&path);
    }

    /// One of PostgreSQL's programs, as the superuser.
    fn client(&self, name: &str, arguments: &[&str]) -> Command {
        let mut command = program(name, &["--host=127.0.0.1", "--username=postgres"]);
        command.arg(format!("--port={}", self.port.number)).args(arguments).current_dir(self.directory.path());
        command
    }

    /// It runs in a folder of the server's own, which may take its files.
    pub fn run(&self, name: &str, arguments: &[&str]) -> String {
        run(&mut self.client(name, arguments))
    }

    pub fn sql(&self, statement: &str) -> String {
        self.run("psql", &["--dbname=stowage", "--no-psqlrc", "--tuples-only", "--no-align", "--command", statement])
    }

    /// Keeps a copy of the stopped server's files, under a name for [`Self::restore`].
    pub fn copy_files(&mut self, name: &str) {
        self.stop();
        copy(&self.data_dir(), &self.directory.path().join(name));
        self.restart();
    }

    /// Starts again on a data directory in the server's own folder.
    pub fn restore(&mut self, name: &str) {
        self.kill();
        fs::remove_dir_all(self.data_dir()).expect("the server has data");
        fs::rename(self.directory.path().join(name), self.data_dir()).expect("there is such a copy");
        self.restart();
    }

    /// No process writes anything more, so the next start is a crash recovery.
    pub fn kill(&mut self) {
        self.end("QUIT");
    }

    pub fn stop(&mut self) {
        self.end("INT");
    }

    fn end(&mut self, signal: &str) {
        self.thaw();
        if let Some(mut process) = self.process.take() {
            send(signal, &process.id().to_string());
            process.wait().expect("PostgreSQL can be waited for");
        }
    }

    /// Hangs it: its sockets stay open and nothing answers.
    pub fn freeze(&self) {
        self.signal_all("STOP");
    }

    pub fn thaw(&self) {
        self.signal_all("CONT");
    }

    fn signal_all(&self, signal: &str) {
        if let Some(id) = self.process_id() {
            send(signal, &format!("{id}; kill -{signal} $(pgrep -P {id})"));
        }
    }

    /// Starts it on its old data and port, killing it first if it runs.
    pub fn restart(&mut self) {
        self.kill();
        let log = self.directory.path().join("log");
        let settings = [&["listen_addresses=127.0.0.1", "unix_socket_directories="], self.settings].concat();
        let mut command = program("postgres", &["-p", &self.port.number.to_string(), "-D"]);
        command.arg(self.data_dir()).args(settings.iter().flat_map(|setting| ["-c", setting]));
        let process = command.stderr(File::create(&log).expect("a log file")).spawn().expect("PostgreSQL can be run");
        let (process, deadline) = (self.process.insert(process), Instant::now() + START_DEADLINE);
        loop {
            let said = fs::read_to_string(&log).unwrap_or_default();
            if said.contains("database system is ready to accept") {
                return;
            }
            let is_starting = Instant::now() < deadline && matches!(process.try_wait(), Ok(None));
            assert!(is_starting, "PostgreSQL did not start:\n{said}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

/// A process that serves a connection may have just ended.
fn send(signal: &str, to: &str) {
    let _ = Command::new("sh").arg("-c").arg(format!("kill -{signal} {to}")).stderr(Stdio::null()).status();
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}
