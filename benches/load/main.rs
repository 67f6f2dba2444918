//! Measures throughput and latency of stowage, kube-apiserver and etcd alone, and how stowage scales.
//!
//! `scripts/bench` and `scripts/bench-etcd-api` run it. Every server is started here, on loopback and a temporary directory. Linux only.

mod client;
mod compare;
mod etcd;
mod etcd_api;
mod growth;
mod grpc;
mod kube;
mod machine;
mod process;
mod relay;
mod scale;
mod timing;
mod workload;
#[path = "../../tests/support"]
#[expect(dead_code, reason = "most of it is for tests")]
mod support {
    mod etcd;
    pub mod postgres;
    use self::etcd::Port;
}

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
struct Args {
    /// A release build of stowage
    #[arg(long, value_name = "BINARY")]
    stowage: PathBuf,
    /// etcd 3.6 or later
    #[arg(long, value_name = "BINARY")]
    etcd: PathBuf,
    #[arg(long, value_name = "BINARY")]
    kube_apiserver: PathBuf,
    /// Measures stowage as kube-apiserver's etcd instead, beside etcd and this kine
    #[arg(long, value_name = "BINARY")]
    kine: Option<PathBuf>,
    /// Puts stowage and kine on one PostgreSQL, whose programs are in the folder that STOWAGE_TEST_POSTGRES names
    #[arg(long, requires = "kine")]
    postgres: bool,
    /// Measures instead what must not grow faster than its job, on the embedded backend
    #[arg(long, conflicts_with = "kine")]
    growth: bool,
    /// Where to write the figures
    #[arg(long, value_name = "FILE")]
    json: PathBuf,
    /// How many writes of each kind to time
    #[arg(long, default_value_t = 2000, value_parser = at_least_100)]
    operations: usize,
    /// The size of the collection. stowage is also measured at ten times this
    #[arg(long, default_value_t = 10_000, value_parser = at_least_100)]
    objects: usize,
    /// `cargo bench` adds this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn at_least_100(text: &str) -> std::result::Result<usize, &'static str> {
    text.parse().ok().filter(|count| *count >= 100).ok_or("expected a number, 100 or more")
}

// One thread, so that the generator never takes more than one core from the servers.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(&Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("load: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(args: &Args) -> Result<()> {
    let figures = match &args.kine {
        Some(kine) if args.postgres => etcd_api::measure_on_postgres(args, kine).await?,
        Some(kine) => etcd_api::measure(args, kine).await?,
        None if args.growth => growth::measure(args).await?,
        None => against_kube_apiserver(args).await?,
    };
    fs::write(&args.json, format!("{figures:#}\n")).map_err(|error| format!("{}: {error}", args.json.display()).into())
}

async fn against_kube_apiserver(args: &Args) -> Result<Value> {
    let machine = machine::describe(args)?;
    let sample = grpc::sample(args).await?;
    Ok(json!({
        "machine": machine,
        "clients": client::CLIENTS,
        "objects": args.objects,
        "etcd": compare::etcd_alone(args, &sample).await?,
        "kube-apiserver": compare::server::<kube::Kube>(args, &sample).await?,
        "stowage": compare::server::<grpc::Stowage>(args, &sample).await?,
        "scale": [
            scale::measure(args, &sample, args.objects).await?,
            scale::measure(args, &sample, 10 * args.objects).await?,
        ],
    }))
}
