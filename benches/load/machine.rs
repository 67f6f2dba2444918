//! The hardware and the programs that a run used, which are kept with its figures.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::{Args, Result};

pub fn describe(args: &Args) -> Result<Value> {
    let etcd = version(&args.etcd)?;
    let numbers: Vec<u32> = etcd.split('.').map_while(|part| part.parse().ok()).collect();
    if numbers < vec![3, 6] {
        return Err(format!("etcd is {etcd}; kube-apiserver needs 3.6 to serve consistent lists from its cache").into());
    }
    Ok(json!({
        "processor": field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.into()),
        "cores": std::thread::available_parallelism()?.get(),
        "memory bytes": bytes_in("/proc/meminfo", "MemTotal")?,
        "etcd": etcd,
        "kube-apiserver": version(&args.kube_apiserver)?,
        "stowage": version(&args.stowage)?,
    }))
}

/// Reads a line such as `VmHWM: 1024 kB`.
pub fn bytes_in(file: &str, name: &str) -> Result<u64> {
    Ok(field(file, name)?.trim_end_matches(" kB").parse::<u64>()? * 1024)
}

fn field(file: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(file)?;
    let found = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name);
    Ok(found.ok_or_else(|| format!("{file} has no {name}"))?.1.trim().to_owned())
}

fn version(program: &Path) -> Result<String> {
    let output = Command::new(program).arg("--version").output();
    let text = String::from_utf8(output.map_err(|error| format!("{}: {error}", program.display()))?.stdout)?;
    let word = text.lines().next().and_then(|line| line.split(' ').next_back());
    Ok(word.ok_or_else(|| format!("{} gave no version", program.display()))?.trim_start_matches('v').to_owned())
}
