//! Real etcd members for tests, on loopback. They are killed on drop.
//!
//! The program is the one that `STOWAGE_TEST_ETCD` names, or else `etcd` on the `PATH`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use tempfile::TempDir;

const START_DEADLINE: Duration = Duration::from_secs(60);

/// A loopback port that stays ours while nothing listens on it.
///
/// It lies below the range that the system gives to outgoing connections, and other tests, in any process, pass it by
/// because its neighbour is bound.
pub struct Port {
    pub number: u16,
    _claim: TcpListener,
}

impl Port {
    pub fn claim() -> Self {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let random = RandomState::new();
        (0..1000)
            .map(|attempt| 12_000 + 2 * (random.hash_one(attempt) % 10_000) as u16)
            .find_map(|number| {
                let claim = bind(number + 1).ok()?;
                // Not by binding it: a child that another thread is starting would briefly inherit the socket.
                let taken = TcpStream::connect((Ipv4Addr::LOCALHOST, number)).is_ok();
                (!taken).then_some(Self { number, _claim: claim })
            })
            .expect("a free loopback port")
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://127.0.0.1:{}", self.number)
    }
}

/// On a busy machine, the threads of a process go on for a while after SIGSTOP is sent.
pub fn wait_until_stopped(process: &Child) {
    let states = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    waitid(WaitId::Pid(Pid::from_child(process)), states).expect("it is our child");
}

struct Member {
    client: Port,
    peer: Port,
    /// Plain HTTP, even where clients need TLS.
    metrics: Port,
    process: Option<Child>,
}

pub struct Builder {
    members: usize,
    scheme: &'static str,
    flags: Vec<String>,
}

impl Builder {
    pub fn members(self, members: usize) -> Self {
        Self { members, ..self }
    }

    /// Adds an argument such as `--quota-backend-bytes=1048576`.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Serves TLS, and requires a client certificate that `client_ca` signed.
    pub fn tls(self, cert: &Path, key: &Path, client_ca: &Path) -> Self {
        Self { scheme: "https", ..self }
            .flag(format!("--cert-file={}", cert.display()))
            .flag(format!("--key-file={}", key.display()))
            .flag(format!("--trusted-ca-file={}", client_ca.display()))
            .flag("--client-cert-auth")
    }

    /// Chooses the ports, and leaves the members to [`Etcd::restart`].
    pub fn stopped(self) -> Etcd {
        let member = |_| Member { client: Port::claim(), peer: Port::claim(), metrics: Port::claim(), process: None };
        Etcd {
            members: (0..self.members).map(member).collect(),
            scheme: self.scheme,
            flags: self.flags,
            directory: TempDir::new().expect("a temporary directory"),
        }
    }

    pub fn start(self) -> Etcd {
        let mut etcd = self.stopped();
        (0..etcd.members.len()).for_each(|index| etcd.spawn(index));
        (0..etcd.members.len()).for_each(|index| etcd.wait_until_healthy(index));
        etcd
    }
}

pub struct Etcd {
    members: Vec<Member>,
    scheme: &'static str,
    flags: Vec<String>,
    directory: TempDir,
}

impl Etcd {
    pub fn builder() -> Builder {
        Builder { members: 1, scheme: "http", flags: Vec::new() }
    }

    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn cluster(members: usize) -> Self {
        Self::builder().members(members).start()
    }

    /// One member, which `restart(0)` starts.
    pub fn stopped() -> Self {
        Self::builder().stopped()
    }

    pub fn urls(&self) -> Vec<String> {
        self.members.iter().map(|member| member.client.url(self.scheme)).collect()
    }

    pub fn kill(&mut self, index: usize) {
        if let Some(mut process) = self.members[index].process.take() {
            process.kill().expect("etcd can be killed");
            process.wait().expect("etcd can be waited for");
        }
    }

    /// Starts a member on its old data and ports, killing it first if it runs. Waits for it if there is a quorum.
    pub fn restart(&mut self, index: usize) {
        self.kill(index);
        self.spawn(index);
        if 2 * self.members.iter().filter(|member| member.process.is_some()).count() > self.members.len() {
            self.wait_until_healthy(index);
        }
    }

    /// Kills a member and deletes its data.
    pub fn wipe(&mut self, index: usize) {
        self.kill(index);
        fs::remove_dir_all(self.data_dir(index)).expect("the member has data");
    }

    pub fn data_dir(&self, index: usize) -> PathBuf {
        self.directory.path().join(format!("m{index}"))
    }

    /// Hangs a member: its sockets stay open and nothing answers.
    pub fn freeze(&self, index: usize) {
        self.signal(index, "STOP");
        wait_until_stopped(self.members[index].process.as_ref().expect("the member runs"));
    }

    pub fn thaw(&self, index: usize) {
        self.signal(index, "CONT");
    }

    pub fn leader(&self) -> usize {
        let leads = |&index: &usize| self.get(index, "/metrics").contains("\netcd_server_is_leader 1");
        (0..self.members.len()).find(leads).expect("the cluster has a leader")
    }

    fn signal(&self, index: usize, signal: &str) {
        let id = self.members[index].process.as_ref().expect("the member runs").id();
        let status = Command::new("sh").arg("-c").arg(format!("kill -{signal} {id}")).status();
        assert!(status.is_ok_and(|status| status.success()), "cannot send {signal} to etcd");
    }

    fn spawn(&mut self, index: usize) {
        let program = std::env::var_os("STOWAGE_TEST_ETCD").unwrap_or_else(|| OsString::from("etcd"));
        let peers =
            self.members.iter().enumerate().map(|(index, member)| format!("m{index}={}", member.peer.url("http")));
        let peers = peers.collect::<Vec<_>>().join(",");
        let log = File::create(self.directory.path().join(format!("m{index}.log"))).expect("a log file");
        let member = &mut self.members[index];
        let process = Command::new(&program)
            .current_dir(self.directory.path())
            .env("ETCD_UNSUPPORTED_ARCH", "arm64")
            .args([format!("--name=m{index}"), format!("--data-dir=m{index}"), format!("--initial-cluster={peers}")])
            .args(["--listen-client-urls", &member.client.url(self.scheme)])
            .args(["--advertise-client-urls", &member.client.url(self.scheme)])
            .args(["--listen-peer-urls", &member.peer.url("http")])
            .args(["--initial-advertise-peer-urls", &member.peer.url("http")])
            .args(["--listen-metrics-urls", &member.metrics.url("http")])
            .args(["--unsafe-no-fsync", "--logger=zap"])
            .args(&self.flags)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log)
            .spawn()
            .unwrap_or_else(|error| {
                panic!("cannot run {program:?}: {error}; set STOWAGE_TEST_ETCD or add etcd to PATH")
            });
        member.process = Some(process);
    }

    fn wait_until_healthy(&mut self, index: usize) {
        let deadline = Instant::now() + START_DEADLINE;
        while !self.get(index, "/health").contains(r#""health":"true""#) {
            let process = self.members[index].process.as_mut().expect("the member was started");
            if Instant::now() > deadline || !matches!(process.try_wait(), Ok(None)) {
                let log = fs::read_to_string(self.directory.path().join(format!("m{index}.log")));
                panic!("etcd member {index} did not start:\n{}", log.unwrap_or_default());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Empty if the member does not answer.
    pub fn get(&self, index: usize, path: &str) -> String {
        let request = || -> std::io::Result<String> {
            let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.members[index].metrics.number))?;
            stream.set_read_timeout(Some(Duration::from_secs(2)))?;
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
            let mut response = String::new();
            stream.read_to_string(&mut response)?;
            Ok(response)
        };
        request().unwrap_or_default()
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        (0..self.members.len()).for_each(|index| self.kill(index));
    }
}
