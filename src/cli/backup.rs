//! `stowage backup`: saves a running server's installation, or one embedded cluster. The file appears only once it has been verified.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufWriter, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use super::client::{ClientArgs, refused};
use super::listing::ReportArgs;
use super::progress::Progress;
use super::{Error, output, print};
use crate::api::BackupRequest;
use crate::backend::{AtomicFile, BackupHeader, check_succession, looks_like_backup, salvage, verify_backup};

#[derive(clap::Args)]
pub struct BackupArgs {
    /// Where to write it. An earlier backup of the same store is replaced once the new one is whole
    file: PathBuf,
    /// Save only this embedded cluster [default: the whole installation]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Call no server, but save the keys that are intact in this damaged data file, and name the others
    #[arg(long, value_name = "DATA_FILE", conflicts_with = "server")]
    salvage: Option<PathBuf>,
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn backup(args: BackupArgs) -> Result<(), Error> {
    check_replaceable(&args.file)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::new)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::new)?;
    // Dropping the work removes the partial file.
    let header = tokio::select! {
        header = save(&args) => Some(header?),
        _ = interrupt.recv() => None,
        _ = terminate.recv() => None,
    };
    let (header, write_pause) = header.ok_or_else(|| Error::new("interrupted; no backup was written"))?;
    let pause = if write_pause.is_zero() {
        String::new()
    } else {
        format!("; writes were held for {} ms", write_pause.as_millis().max(1))
    };
    args.report.say(format_args!("saved {} to {}{pause}", describe(&header), args.file.display()))?;
    args.report.finish(&json!({"backup": as_json(&header), "writePauseSeconds": write_pause.as_secs_f64()}))
}

pub fn describe(header: &BackupHeader) -> String {
    let BackupHeader { cluster, revision, keys, .. } = header;
    let of = if header.is_of_installation() {
        "the whole installation".to_owned()
    } else {
        format!("cluster {cluster} at revision {revision}")
    };
    format!("{} of {of}", output::counted(*keys, "key"))
}

pub fn taken(header: &BackupHeader) -> String {
    let taken = i64::try_from(header.taken / 1000).ok().and_then(|it| jiff::Timestamp::from_second(it).ok());
    taken.map_or("an unknown time".to_owned(), |taken| taken.to_string())
}

pub fn as_json(header: &BackupHeader) -> Value {
    let cluster = Some(&header.cluster).filter(|_| !header.is_of_installation());
    json!({"cluster": cluster, "revision": header.revision, "keys": header.keys, "taken": taken(header)})
}

fn cannot_write(path: &Path, why: impl Display) -> Error {
    Error::new(format_args!("cannot write {}: {why}", path.display()))
}

/// A slip of the hand must not replace a data file.
fn check_replaceable(path: &Path) -> Result<(), Error> {
    if path == Path::new("-") {
        return Err(Error::usage("name a file: a backup is verified once written, which standard output cannot be"));
    }
    let is_backup = match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Ok(metadata) if !metadata.is_file() => return Err(cannot_write(path, "it is not a regular file")),
        _ => File::open(path).and_then(looks_like_backup).map_err(|error| cannot_write(path, error))?,
    };
    if is_backup { Ok(()) } else { Err(cannot_write(path, "it exists, and is not a backup")) }
}

/// With how long writes were held.
async fn save(args: &BackupArgs) -> Result<(BackupHeader, Duration), Error> {
    let unwritten = |error| cannot_write(&args.file, error);
    let (staged, mut file) = AtomicFile::beside(&args.file).map_err(unwritten)?;
    let write_pause = match &args.salvage {
        Some(data_file) => write_salvaged(args, data_file, &file).map(|()| Duration::ZERO)?,
        None => write_received(args, &file).await?,
    };
    file.sync_all().and_then(|()| file.rewind()).map_err(unwritten)?;
    let header = verify(&file, "the backup that was received")?;
    file.rewind().map_err(unwritten)?;
    // Two runs must not both judge the same old file. Not every file system can lock a directory.
    let _lock = staged.lock_directory();
    check_successor(&args.file, &file)?;
    staged.replace().map_err(unwritten)?;
    Ok((header, write_pause))
}

async fn write_received(args: &BackupArgs, mut file: &File) -> Result<Duration, Error> {
    let client = args.client.connect().await?;
    let request = BackupRequest { cluster: args.cluster.clone().unwrap_or_default() };
    let mut parts = client.call(client.admin().backup(request)).await.map_err(refused)?;
    let (progress, mut write_pause) = (Progress::new("keys saved"), Duration::ZERO);
    while let Some(part) = client.in_time(parts.message()).await.map_err(refused)? {
        file.write_all(&part.data).map_err(|error| cannot_write(&args.file, error))?;
        progress.set(part.keys_sent, Some(part.keys));
        write_pause = part.write_pause.and_then(|it| it.try_into().ok()).unwrap_or_default();
    }
    Ok(write_pause)
}

fn write_salvaged(args: &BackupArgs, data_file: &Path, file: &File) -> Result<(), Error> {
    let cluster = args
        .cluster
        .clone()
        .filter(|it| !it.is_empty())
        .unwrap_or_else(|| data_file.file_stem().unwrap_or_default().display().to_string());
    let mut output = BufWriter::new(file);
    let left_out = salvage(data_file, &cluster, &mut output).map_err(Error::new)?;
    output.flush().map_err(|error| cannot_write(&args.file, error))?;
    let mut lines = left_out.iter().map(|key| format!("left out {}, which is damaged", key.escape_ascii()));
    if args.report.is_json() {
        output::warn(lines.by_ref())
    }
    lines.try_for_each(|line| print(&(line + "\n")))
}

/// The old backup may be the only copy of what it holds.
fn check_successor(path: &Path, new: &File) -> Result<(), Error> {
    let old = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        old => old.map_err(|error| cannot_write(path, error))?,
    };
    if old.metadata().is_ok_and(|metadata| metadata.len() == 0) {
        return Ok(());
    }
    check_succession(old, new).map_err(|why| {
        Error::new(format_args!(
            "{} {why}. It was left as it is, and no backup was written. If the server has lost its data, bring it back \
             with `stowage restore`. Otherwise move that file away, or name another",
            path.display()
        ))
    })
}

pub fn verify(file: &File, name: impl Display) -> Result<BackupHeader, Error> {
    let progress = Progress::new("keys verified");
    verify_backup(file, |done, all| progress.set(done, Some(all)))
        .map_err(|why| Error::new(format_args!("{name} {why}")))
}
