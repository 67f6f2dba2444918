//! The flags that divide the memory, for `serve` and for showing what it would do.

use crate::config::MemoryFlags;
use crate::object::Limits;
use crate::object::quantity::Quantity;

#[derive(clap::Args)]
pub struct MemoryArgs {
    /// The memory that the server stays within, such as 2Gi [default: the cgroup's limit, or half of the machine's memory]
    #[arg(long, value_name = "BYTES", value_parser = budget)]
    memory_budget: Option<usize>,
    /// The most that all watch caches hold together. A resource that does not fit is served from its cluster
    /// [default: about a quarter of the budget]
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    watch_cache_size: Option<usize>,
}

impl MemoryArgs {
    pub fn flags(&self) -> MemoryFlags {
        MemoryFlags { budget: self.memory_budget, watch_cache: self.watch_cache_size }
    }
}

fn bytes(text: &str) -> Result<usize, &'static str> {
    let bytes = Quantity::parse(text).and_then(|quantity| quantity.as_bytes());
    bytes.ok_or("expected a number of bytes, such as 512Mi or 2G")
}

fn budget(text: &str) -> Result<usize, String> {
    let least = Limits::SMALLEST_BUDGET;
    Some(bytes(text)?).filter(|size| *size >= least).ok_or_else(|| format!("must be at least {}Mi", least >> 20))
}
