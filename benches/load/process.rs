//! A server's process, with a port and a directory of its own. Dropping it kills it.

use std::cell::RefCell;
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::Result;

const START_PATIENCE: Duration = Duration::from_secs(180);
/// The unit of the times in `/proc`.
const TICK: Duration = Duration::from_millis(10);
pub const HOST: &str = "127.0.0.1";
pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";
pub const PUBLIC_KEY: &str = "tls.pub";

pub struct Process {
    pub port: u16,
    name: String,
    child: RefCell<Child>,
    directory: TempDir,
}

impl Process {
    /// Runs `program` in a new directory, which holds `files` and a self-signed certificate.
    pub fn spawn(program: &Path, port: u16, arguments: &[&str], files: &[(&str, &str)]) -> Result<Self> {
        let directory = TempDir::new()?;
        let identity = rcgen::generate_simple_self_signed([HOST.to_owned()])?;
        fs::write(directory.path().join(CERTIFICATE), identity.cert.pem())?;
        fs::write(directory.path().join(KEY), identity.signing_key.serialize_pem())?;
        fs::write(directory.path().join(PUBLIC_KEY), identity.signing_key.public_key_pem())?;
        for (name, text) in files {
            fs::write(directory.path().join(name), text)?;
        }
        let (name, log) = (program.display().to_string(), File::create(directory.path().join("log"))?);
        // A relative path would be looked up in the new directory.
        let mut command = Command::new(program.canonicalize().unwrap_or_else(|_| program.into()));
        command.args(arguments).current_dir(&directory).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child = command.spawn().map_err(|error| format!("{name}: {error}"))?;
        Ok(Self { port, name, child: child.into(), directory })
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://{HOST}:{}", self.port)
    }

    pub fn read(&self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(self.directory.path().join(file))?)
    }

    /// Repeats `probe` until it succeeds. Fails with the end of the log if the process ends or takes too long.
    pub async fn wait_until(&self, probe: impl AsyncFn() -> Result<()>) -> Result<()> {
        let deadline = Instant::now() + START_PATIENCE;
        while let Err(error) = probe().await {
            if self.child.borrow_mut().try_wait()?.is_some() || Instant::now() > deadline {
                let log = self.read("log")?;
                let lines: Vec<_> = log.lines().collect();
                let end = lines[lines.len().saturating_sub(10)..].join("\n");
                return Err(format!("{} did not become ready: {error}\n{end}", self.name).into());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// Its user and system time so far.
    pub fn cpu(&self) -> Result<Duration> {
        cpu_of(self.child.borrow().id())
    }

    /// The most that has been resident since it started.
    pub fn peak_bytes(&self) -> Result<u64> {
        crate::machine::bytes_in(&format!("/proc/{}/status", self.child.borrow().id()), "VmHWM")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only if it has ended already.
        let _ = self.child.get_mut().kill();
        let _ = self.child.get_mut().wait();
    }
}

/// The user and system time of a process, and of its children that have ended.
fn cpu_of(id: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
    let after_name = stat.rsplit_once(") ").ok_or("a process has no name")?.1;
    let ticks = after_name.split(' ').skip(11).take(4).map(str::parse::<u32>).sum::<std::result::Result<u32, _>>()?;
    Ok(TICK * ticks)
}

/// The same, with its children that still run.
pub fn cpu_with_children(id: u32) -> Result<Duration> {
    let children = String::from_utf8(Command::new("pgrep").args(["-P", &id.to_string()]).output()?.stdout)?;
    let running = children.split_whitespace().filter_map(|child| cpu_of(child.parse().ok()?).ok());
    Ok(running.sum::<Duration>() + cpu_of(id)?)
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((HOST, 0))?.local_addr()?.port())
}
