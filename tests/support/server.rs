//! The real `stowage` binary, in a directory of its own. It is killed on drop.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use stowage::api::catalog_client::CatalogClient;
use stowage::api::storage_client::StorageClient;
use tempfile::{NamedTempFile, TempDir};
use tonic::transport::{Channel, Endpoint};

use super::etcd::wait_until_stopped;
use super::{Kind, Objects, PATIENCE, kinds};

/// Configuration files and a data directory, from which to start a server or run a command.
pub struct Setup {
    program: OsString,
    directory: TempDir,
    arguments: Vec<OsString>,
    serve_arguments: Vec<OsString>,
    variables: Vec<(String, String)>,
}

impl Default for Setup {
    fn default() -> Self {
        let program = std::env::var_os("STOWAGE_TEST_SERVER").unwrap_or_else(|| env!("CARGO_BIN_EXE_stowage").into());
        let (arguments, serve_arguments, variables) = Default::default();
        Self { program, directory: TempDir::new().unwrap(), arguments, serve_arguments, variables }
    }
}

impl Setup {
    /// Adds a file with this text, by `-c`.
    pub fn config(self, text: &str) -> Self {
        let path = self.directory.path().join(format!("config-{}.yaml", self.arguments.len()));
        fs::write(&path, text).unwrap();
        self.arg("-c").arg(path)
    }

    pub fn test_kinds(self) -> Self {
        self.config(&kinds::ALL.map(|kind| kind.crd().to_string()).join("\n---\n"))
    }

    /// A server without a policy serves no TCP caller until it has reached its default cluster.
    pub fn open_policy(self) -> Self {
        self.config(
            "apiVersion: server.stowage.dev/v1\nkind: AuthorizationPolicy\nmetadata: {name: open}\n\
             rules: [{identities: [anonymous], verbs: ['*'], resources: ['*'], namespaces: ['*']}]",
        )
    }

    /// Also serves etcd's API, on a free port.
    pub fn etcd_api(self) -> Self {
        self.serve_arg("--etcd-listen=127.0.0.1:0")
    }

    /// An argument that only `stowage serve` gets.
    pub fn serve_arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.serve_arguments.push(argument.as_ref().to_owned());
        self
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.arguments.push(argument.as_ref().to_owned());
        self
    }

    /// Runs another build of `stowage`.
    pub fn program(self, path: &Path) -> Self {
        Self { program: path.into(), ..self }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn data_dir(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    /// Runs `stowage COMMAND...` with this set-up's arguments, to its end.
    pub fn run(&self, command: &[&str]) -> Finished {
        Process::spawn(&mut self.command(command)).finish()
    }

    /// Runs a server that is expected not to start.
    pub fn fail_to_start(&self) -> Finished {
        self.spawn_server().finish()
    }

    pub fn start(self) -> Server {
        let mut process = self.spawn_server();
        Server { address: process.address(), process, setup: self }
    }

    fn spawn_server(&self) -> Process {
        let mut command = self.command(&["serve", "--listen", "127.0.0.1:0"]);
        Process::spawn(command.arg("--data-dir").arg(self.data_dir()).args(&self.serve_arguments))
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.current_dir(self.directory.path()).env_remove("RUST_LOG").args(words).args(&self.arguments);
        // Or a developer's own collector would get the tests' traces.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"OTEL_")) {
            command.env_remove(name);
        }
        command.envs(self.variables.iter().cloned());
        command
    }
}

pub struct Server {
    process: Process,
    address: String,
    setup: Setup,
}

impl Server {
    /// `host:port`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Of its first listener for etcd's API, as `http://host:port`.
    pub fn etcd_url(&self) -> String {
        let log = self.log();
        let (_, rest) = log.split_once("serving etcd's API on ").expect("the server has --etcd-listen");
        format!("http://{}", rest.split([' ', '"', '\n']).next().unwrap())
    }

    pub fn process_id(&self) -> u32 {
        self.process.child.id()
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// A new connection.
    pub fn channel(&self) -> Channel {
        Endpoint::from_shared(format!("http://{}", self.address)).unwrap().timeout(PATIENCE).connect_lazy()
    }

    pub fn storage(&self) -> StorageClient<Channel> {
        StorageClient::new(self.channel())
    }

    pub fn catalog(&self) -> CatalogClient<Channel> {
        CatalogClient::new(self.channel())
    }

    /// A client for one kind, in the namespace `default` if it has namespaces.
    pub fn objects(&self, kind: Kind) -> Objects {
        Objects::new(self.storage(), kind)
    }

    /// Sends SIGKILL and starts again on the same data, at a new address.
    pub fn crash_and_restart(self) -> Self {
        drop(self.process);
        self.setup.start()
    }

    /// Waits for a clean end, and starts again on the same data, at a new address.
    pub fn restart_after_its_end(self) -> Self {
        self.process.finish().success();
        self.setup.start()
    }

    /// Kills it, and keeps its files.
    pub fn into_setup(self) -> Setup {
        self.setup
    }

    /// What it has logged so far.
    pub fn log(&self) -> String {
        read(self.process.stderr.path())
    }

    pub fn signal(&self, signal: &str) {
        let kill = format!("kill -{signal} {}", self.process.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        if signal == "STOP" {
            wait_until_stopped(&self.process.child);
        }
    }

    /// Sends a signal such as `TERM`, and waits for the end.
    pub fn stop(self, signal: &str) -> Finished {
        self.signal(signal);
        self.finish()
    }

    /// Waits for the end.
    pub fn finish(self) -> Finished {
        self.process.finish()
    }
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Runs any program to its end.
    pub fn run(command: &mut Command) -> Self {
        let output = command.stdin(Stdio::null()).output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// The standard output of a run that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.code == Some(0), "exit status {:?}\n{}{}", self.code, self.stdout, self.stderr);
        self.stdout
    }

    /// It must have exited with 1, and have said this.
    #[track_caller]
    pub fn fails(&self, why: &str) {
        self.exits(1, why);
    }

    #[track_caller]
    pub fn exits(&self, code: i32, why: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(why), "not {code} with {why:?}: {self:?}");
    }
}

/// Its output goes to files, so it never blocks on a pipe.
struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    fn spawn(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let open = |file: &NamedTempFile| File::create(file.path()).unwrap();
        let child = command.stdin(Stdio::null()).stdout(open(&stdout)).stderr(open(&stderr)).spawn().unwrap();
        Self { child, stdout, stderr }
    }

    fn address(&mut self) -> String {
        poll("stowage to listen", || {
            assert!(self.child.try_wait().unwrap().is_none(), "stowage ended before it listened");
            let log = read(self.stderr.path());
            let (line, _) = log.split_once("listening on ")?.1.split_once('\n')?;
            Some(line.chars().take_while(|&next| next.is_ascii_digit() || next == '.' || next == ':').collect())
        })
    }

    fn finish(mut self) -> Finished {
        let status = poll("stowage to end", || self.child.try_wait().unwrap());
        Finished { code: status.code(), stdout: read(self.stdout.path()), stderr: read(self.stderr.path()) }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("---- stowage's log ----\n{}", read(self.stderr.path()));
        }
    }
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn poll<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}
